// One run's page.

import { asText, badge, count, dollars, draw, duration, h, json, moment, reward, table } from "./dom.js";
import { batchLink, get, getRuns, go, link, runLink, state } from "./state.js";
import { timeline, transcript } from "./steps.js";

const SHOWN_ITEMS = 300;
const SHOWN_RELATIVES = 200;
const TABS = { transcript, timeline, attempts, data, logs };

export function runPage(id) {
  const [head, tabs, body] = [h("div.stack"), h("nav.tabs"), h("div")];
  const node = h(
    "div.stack",
    h("p", h("a", { href: batchLink() }, "← All runs")),
    head,
    h("section.card", tabs, body),
  );
  let request, requestKey;
  let limit = SHOWN_ITEMS;

  async function update(version) {
    const asked = location.hash;
    const { attempt, tab } = state();
    if (requestKey !== `${version} ${attempt}`) request = get("run", { run: id, attempt });
    requestKey = `${version} ${attempt}`;
    const run = await request;
    if (asked !== location.hash) return;
    const chosen = Object.hasOwn(TABS, tab) ? tab : "transcript";
    // A run can have tens of thousands of steps, so they are drawn as they are asked for.
    const some = (items, build) => [
      items.slice(0, limit).map(build),
      items.length > limit &&
        h("button.more", { "data-key": "more", onclick: showMore }, `Show more of ${count(items.length)}`),
    ];
    const showMore = () => {
      limit *= 3;
      update(version);
    };
    document.title = `${id} · nexus`;
    draw(head, [run, asked], () => overview(run));
    draw(tabs, [run.attempt, asked], () => tabBar(run, chosen));
    draw(body, [run, chosen, limit], () => TABS[chosen](run, some));
  }

  /** Goes to a neighbour in the batch's table, as it is filtered and sorted. */
  async function turn(by) {
    const list = await getRuns();
    const at = list.runs.findIndex((run) => run.run_id === id);
    const index = list.offset + at + by;
    if (at < 0 || index < 0 || index >= list.count) return;
    const page = Math.floor(index / list.size);
    const next = list.runs[at + by] ?? (await getRuns({ page })).runs[index % list.size];
    go({ run: next.run_id, attempt: null, page });
  }

  return { run: id, node, update, turn };
}

function tabBar(run, chosen) {
  const numbers = run.attempts.map(({ attempt }) =>
    h("option", { value: attempt, selected: attempt === run.shown_attempt }, `Attempt ${attempt}`),
  );
  const choose = {
    "aria-label": "Attempt",
    "data-key": "attempt",
    onchange: (e) => go({ attempt: e.target.value }),
  };
  return [
    Object.keys(TABS).map((tab) =>
      h("a", { href: link({ tab }), "data-key": tab, "aria-current": tab === chosen && "page" }, tab),
    ),
    numbers.length > 1 && h("select", choose, numbers),
  ];
}

function overview(run) {
  const relatives = (runs) =>
    runs.length > 0 && [
      runs
        .slice(0, SHOWN_RELATIVES)
        .map(({ run_id, status }) =>
          h("span.relative", h("a", { href: runLink(run_id) }, run_id), badge(status)),
        ),
      runs.length > SHOWN_RELATIVES && `and ${count(runs.length - SHOWN_RELATIVES)} more`,
    ];
  const fork = run.forked_from;
  const facts = {
    reward: run.reward != null && reward(run.reward),
    failure: run.failure_kind,
    sample: run.sample_id,
    variant: run.variant,
    epoch: run.epoch,
    tokens: count(run.input_tokens + run.output_tokens),
    cost: run.cost != null && dollars(run.cost),
    time: run.started_at && run.finished_at && duration(run.finished_at - run.started_at),
    "calls saved": run.saved_calls,
    "forked from": fork && [h("a", { href: runLink(fork.run_id) }, fork.run_id), ` at step ${fork.step}`],
    "depends on": relatives(run.dependencies),
    "needed by": relatives(run.dependents),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return [
    h("h1", h("bdi", run.run_id), badge(run.status)),
    h(
      "dl.facts",
      known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
    ),
    run.error && h("pre.notice.failed", run.error),
    (run.waiting ?? []).map(wait),
  ];
}

function wait({ kind, name, arguments: values, deadline, commands }) {
  const needs = {
    approval: `Waiting for approval of ${name}`,
    event: `Waiting for the event ${name}`,
    resolve: `Waiting for a decision on ${name}, which may have happened already`,
  };
  const copy = (text) => h("button", { onclick: () => navigator.clipboard.writeText(text) }, "Copy");
  return h(
    "div.notice.cancelled",
    h("b", needs[kind]),
    deadline && ` until ${moment(deadline)}`,
    values && json(values),
    commands.map((text) => h("p.command", h("code", text), copy(text))),
  );
}

function attempts(run) {
  if (!run.attempts.length) return h("p.empty", "The run has not started.");
  const grid = (titles, rows) =>
    table(
      titles.map((title) => h("th", title)),
      rows.map((row) =>
        h(
          "tr",
          row.map((cell) => h("td.wrap", cell)),
        ),
      ),
    );
  const rows = run.attempts.map((a) => [
    h("a", { href: link({ attempt: a.attempt, tab: "timeline" }) }, a.attempt),
    badge(a.status),
    moment(a.started_at),
    duration(a.finished_at && a.finished_at - a.started_at),
    count(a.input_tokens + a.output_tokens),
    dollars(a.cost),
    a.error && h("pre", a.error),
  ]);
  const decisions = run.decisions.map((d) => [moment(d.at), d.by, d.verdict, d.on, asText(d.value)]);
  return [
    grid(["attempt", "status", "started", "time", "tokens", "cost", "error"], rows),
    decisions.length > 0 && [
      h("h3", "Decisions"),
      grid(["when", "who", "verdict", "on", "value"], decisions),
    ],
    run.environment && [h("h3", "Environment"), json(run.environment)],
  ];
}

function data(run) {
  const values = {
    Output: run.output?.task_output,
    Config: run.config,
    Metadata: run.metadata,
    Processors: run.output?.processor_results,
  };
  const given = Object.entries(values).filter(([, value]) => value != null && asText(value) !== "{}");
  return given.map(([title, value]) => [h("h3", title), json(value)]);
}

function logs(run) {
  return run.logs ? h("pre", run.logs) : h("p.empty", "Nothing is on record.");
}
