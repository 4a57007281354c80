// The batch's page: its summary above a table of runs.

import { badge, count, dollars, draw, duration, h, reward, table } from "./dom.js";
import { progressPlot, rewardPlot } from "./plots.js";
import { get, getRuns, go, runLink, state } from "./state.js";
import { failures, groups, totals } from "./summary.js";

const FILTERS = ["", "success", "failed", "timeout", "cancelled", "running", "pending", "waiting"];
// Title, sort key, class and content.
const COLUMNS = [
  ["run", "run_id", "id", (run) => h("a", rowLink(run.run_id), run.run_id)],
  ["status", "status", "", (run) => [badge(run.status), run.waiting && badge("waiting")]],
  ["variant", "variant", "id", (run) => run.variant],
  ["reward", "reward", "number", (run) => reward(run.reward)],
  ["attempt", "attempt", "number", (run) => run.attempt],
  ["tokens", "tokens", "number", (run) => count(run.tokens)],
  ["cost", "cost", "number", (run) => dollars(run.cost)],
  ["time", "seconds", "number", (run) => duration(run.seconds)],
  ["error", null, "wide muted", (run) => run.error],
];

const rowLink = (id) => ({ href: runLink(id), title: id, "data-row": true, "data-key": `run ${id}` });

export function batchPage() {
  const [top, plots, tables, filters, runs] = [
    h("div.stack"),
    h("div.pair"),
    h("div.stack"),
    h("span"),
    h("div"),
  ];
  const search = h("input", {
    type: "search",
    placeholder: "Search ids and errors  /",
    "aria-label": "Search the runs",
    oninput: () => go({ q: search.value, page: null }),
  });
  const node = h("div.stack", top, plots, tables, h("section.card", h("h2", "Runs", filters, search), runs));
  let overview, overviewKey, list;

  function turn(by) {
    const page = list.offset / list.size + by;
    if (page >= 0 && page * list.size < list.count) go({ page });
  }

  async function update(version) {
    const asked = location.hash;
    const { by, q, status } = state();
    if (document.activeElement !== search) search.value = q ?? "";
    draw(filters, [status], () => FILTERS.map((name) => filter(name, status ?? "")));
    if (overviewKey !== `${version} ${by}`) overview = Promise.all([get("summary", { by }), get("plots")]);
    overviewKey = `${version} ${by}`;
    const [latest, [data, points]] = await Promise.all([getRuns(), overview]);
    if (asked !== location.hash) return;
    list = latest;
    document.title = `${data.file} · nexus`;
    document.querySelector("#batch").textContent = `${data.file} · ${data.summary.batch_id}`;
    draw(top, [data, asked], () => totals(data));
    draw(plots, points, () => [rewardPlot(points), progressPlot(points)]);
    draw(tables, [data, asked], () => [groups(data), failures(data)]);
    draw(runs, [list, asked], () => runTable(list, turn));
  }

  const focusRun = (id) => [...runs.querySelectorAll("[data-row]")].find((row) => row.title === id)?.focus();
  return { node, update, turn, focusRun };
}

function filter(name, chosen) {
  const onclick = () => go({ status: name, page: null });
  return h(
    "button.chip",
    { "aria-pressed": String(name === chosen), "data-key": name || "all", onclick },
    name || "all",
  );
}

function runTable(list, turn) {
  if (!list.count) return h("p.empty", "No run matches.");
  const { sort } = state();
  const header = COLUMNS.map(([title, key, kind]) => {
    const order = { [key]: "ascending", [`-${key}`]: "descending" }[sort];
    const next = { ascending: `-${key}`, descending: null }[order];
    const onclick = () => go({ sort: order ? next : key, page: null });
    return h(
      "th",
      { class: kind, "aria-sort": order },
      key ? h("button", { "data-key": key, onclick }, title) : title,
    );
  });
  const rows = list.runs.map((run) =>
    h(
      "tr",
      COLUMNS.map(([, , kind, cell]) => h("td", { class: kind }, cell(run))),
    ),
  );
  const last = list.offset + list.runs.length;
  const button = (title, by, disabled) =>
    h("button", { "data-key": title, disabled, onclick: () => turn(by) }, title);
  return [
    table(header, rows),
    h(
      "p.pager",
      h("span.muted", `${count(list.offset + 1)}–${count(last)} of ${count(list.count)}`),
      button("Previous", -1, list.offset === 0),
      button("Next", 1, last === list.count),
    ),
  ];
}
