// Builds the page from nodes. Strings only ever become text nodes, so a run's text cannot become markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(node.style, value); // the CSP forbids the attribute
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("td.number", {title: "…"}, children)`; the attributes are optional. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, rest);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawn = new WeakMap();

/** Redraws `node` if `data` has changed. Focus and open details survive, by their `data-key`. */
export function draw(node, data, build) {
  const signature = JSON.stringify(data);
  if (drawn.get(node) === signature) return;
  drawn.set(node, signature);
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.key;
  const open = new Set([...node.querySelectorAll("[open] > summary")].map((summary) => summary.dataset.key));
  node.replaceChildren(...present([build()]));
  for (const element of node.querySelectorAll("[data-key]")) {
    if (open.has(element.dataset.key)) element.parentNode.open = true;
    if (element.dataset.key === focused) element.focus({ preventScroll: true });
  }
}

export const table = (header, rows) =>
  h("div.scroll", h("table", h("thead", h("tr", header)), h("tbody", rows)));

export const badge = (status) => h("span", { class: `badge ${status}` }, status);
// Bidi overrides are escaped, so that the arguments a person approves read as they are.
const escaped = (mark) => `\\u${mark.charCodeAt(0).toString(16)}`;
export const json = (value) =>
  h("pre", JSON.stringify(value, null, 2).replace(/[\u202a-\u202e\u2066-\u2069]/g, escaped));
export const asText = (value) => (value == null || typeof value === "string" ? value : JSON.stringify(value));
export const count = (n) => n.toLocaleString("en-US");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const compact = (n) => n.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString();
export const reward = (value) => (value == null ? "–" : String(Number(value.toPrecision(4))));

export function dollars(cost) {
  if (cost == null) return "–";
  return cost > 0 && cost < 0.0001 ? "<$0.0001" : `$${cost.toFixed(cost >= 1 ? 2 : 4)}`;
}

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
