// Chooses the page, keeps it current, and handles the keyboard.

import { batchPage } from "./batch.js";
import { h } from "./dom.js";
import { runPage } from "./run.js";
import { batchLink, get, state } from "./state.js";

const POLL_MS = 1000;
const main = document.querySelector("main");
const keys = document.querySelector("#keys");
const problem = h("p.notice.failed", { role: "alert", hidden: true });
const batch = batchPage();
let page, version, batchScroll;

async function show() {
  const { run } = state();
  const before = page;
  if (!page || page.run !== run) {
    if (page === batch) batchScroll = scrollY;
    page = run === undefined ? batch : runPage(run);
    main.replaceChildren(problem, page.node);
    scrollTo(0, page === batch ? batchScroll : 0);
  }
  document.querySelector("#home").href = batchLink();
  try {
    await page.update(version);
    problem.hidden = true;
    if (before?.run && page === batch) batch.focusRun(before.run);
  } catch (error) {
    problem.textContent = error.message;
    problem.hidden = false;
  }
}

async function poll() {
  const began = performance.now();
  const connection = document.querySelector("#connection");
  if (!document.hidden || !page) {
    const latest = await get("version").then(String, () => undefined);
    const text = latest ? "live" : "disconnected";
    if (connection.className !== text) connection.textContent = connection.className = text;
    if (latest !== version) {
      version = latest;
      if (latest) await show();
    }
  }
  // A large batch is asked less often, to leave the processor to its runs.
  setTimeout(poll, Math.max(POLL_MS, 4 * (performance.now() - began)));
}

function moveFocus(by) {
  const rows = [...main.querySelectorAll("[data-row]")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + by]?.focus();
}

const shortcuts = {
  "/": () => main.querySelector("input")?.select(),
  "?": () => keys.showModal(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  "[": () => page.turn(-1),
  "]": () => page.turn(1),
  Escape: () => page.run && location.assign(batchLink()),
};

addEventListener("keydown", (event) => {
  const altGraph = event.getModifierState("AltGraph"); // many layouts need it for [ and ]
  if (keys.open || event.metaKey || (event.ctrlKey && !altGraph)) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    else if (event.target.matches("input") && ["Enter", "ArrowDown"].includes(event.key)) {
      event.preventDefault();
      moveFocus(1);
    }
    return;
  }
  const tab = /^\d$/.test(event.key) && !event.altKey && main.querySelectorAll(".tabs a")[event.key - 1];
  const action = tab ? () => tab.click() : shortcuts[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
document.querySelector("#show-keys").addEventListener("click", shortcuts["?"]);
keys.addEventListener("click", () => keys.close());
addEventListener("hashchange", show);
poll();
