// The top of the batch's page: totals, groups and failures.

import { asText, compact, count, dollars, duration, h, plural, table } from "./dom.js";
import { go, link, runLink } from "./state.js";

const SHOWN_CAUSES = 8;
const SHOWN_GROUPS = 200;

const estimate = (value, sign = "") =>
  value ? [(value.mean >= 0 ? sign : "") + value.mean.toFixed(3), stderr(value)] : "–";
const stderr = (value) => value.stderr != null && h("small", ` ± ${value.stderr.toFixed(3)}`);
const tokens = (spending) => spending.input_tokens + spending.output_tokens;
const rate = (pass) =>
  pass.rate.toFixed(3) + (pass.too_few ? ` (${pass.samples} of ${pass.samples + pass.too_few})` : "");
const tile = (title, value, ...notes) =>
  h(
    "section.card.tile",
    h("h2", title),
    h("p.value", value),
    notes.map((note) => note && h("p.muted", note)),
  );

export function totals({ summary, reasons }) {
  const { runs, statuses, score, left_out, spending, latency } = summary.total;
  const used = Object.entries(statuses).filter(([, n]) => n);
  const leftOut = Object.entries(left_out).map(([reason, n]) => `${count(n)} ${reasons[reason]}`);
  const showRuns = () => document.querySelector("input").scrollIntoView();
  const waiting = h(
    "a",
    { href: link({ status: "waiting", q: null, page: null }), onclick: showRuns },
    plural(summary.waiting, "run"),
  );
  return [
    summary.paused && h("p.notice.cancelled", h("b", "Paused. "), summary.paused),
    summary.waiting > 0 && h("p.notice.cancelled", "Waiting for an answer: ", waiting),
    h(
      "div.tiles",
      tile(
        "Runs ended",
        [count(runs - statuses.running - statuses.pending), h("small", ` of ${count(runs)}`)],
        h(
          "span.meter",
          used.map(([status, n]) => h(`span.${status}`, { style: { flexGrow: n } })),
        ),
        used.map(([status, n]) => h(`span.key.${status}`, `${count(n)} ${status}`)),
      ),
      tile(
        summary.by === "variant" ? "Mean reward, all variants" : "Mean reward",
        estimate(score?.reward),
        score &&
          `${plural(score.runs, "run")} of ${plural(score.reward.samples, "sample")}` +
            (score.failed ? `, ${count(score.failed)} failed at ${score.failure_reward}` : ""),
        leftOut.length > 0 && h("span.warning", `Left out: ${leftOut.join(", ")}`),
      ),
      score &&
        tile(
          "pass@1",
          rate(score.pass_at[0]),
          ...score.pass_at.slice(1).map((p) => `pass@${p.k} ${rate(p)}`),
        ),
      tile(
        "Spent",
        spending.cost == null ? [compact(tokens(spending)), h("small", " tokens")] : dollars(spending.cost),
        `${compact(spending.input_tokens)} tokens in`,
        `${compact(spending.output_tokens)} tokens out`,
        spending.cost != null &&
          spending.unpriced_runs > 0 &&
          `${plural(spending.unpriced_runs, "run")} unpriced`,
        spending.saved_calls > 0 && `${plural(spending.saved_calls, "call")} saved`,
      ),
      tile(
        "Median run",
        duration(latency.p50),
        `p90 ${duration(latency.p90)}`,
        `p99 ${duration(latency.p99)}`,
      ),
    ),
  ];
}

export function groups({ summary, keys }) {
  if (!summary.total.runs) return null;
  const options = [...new Set(["", ...keys, summary.by ?? ""])].map((key) =>
    h("option", { value: key, selected: key === (summary.by ?? "") }, key || "(default)"),
  );
  const choose = { "data-key": "by", "aria-label": "Group by", onchange: (e) => go({ by: e.target.value }) };
  const most = summary.groups.reduce((k, group) => Math.max(k, group.score?.pass_at.at(-1).k ?? 1), 1);
  const ks = [...new Set([1, most])];
  const compared = summary.groups.some((group) => group.difference);
  const columns = [
    ["runs", (group) => count(group.runs)],
    ["failed", (group) => count(group.score?.failed ?? 0)],
    ["left out", (group) => count(Object.values(group.left_out).reduce((a, b) => a + b, 0))],
    ["reward", (group) => estimate(group.score?.reward)],
    compared && ["vs first", (group) => estimate(group.difference, "+")],
    ...ks.map((k) => [
      `pass@${k}`,
      (group) => group.score?.pass_at.filter((p) => p.k === k).map(rate)[0] ?? "–",
    ]),
    ["tokens", (group) => compact(tokens(group.spending))],
    ["cost", (group) => dollars(group.spending.cost)],
    ["median", (group) => duration(group.latency.p50)],
  ].filter(Boolean);
  const rows = summary.groups.slice(0, SHOWN_GROUPS).map((group) =>
    h(
      "tr",
      h("td.id", asText(group.value) ?? "(none)"),
      columns.map(([, cell]) => h("td.number", cell(group))),
    ),
  );
  return h(
    "section.card",
    h("h2", "Scores by", h("select", choose, options), more(summary.groups, SHOWN_GROUPS)),
    rows.length > 0 && table([h("th", summary.by), columns.map(([name]) => h("th.number", name))], rows),
  );
}

export function failures({ summary }) {
  const rows = summary.failures
    .slice(0, SHOWN_CAUSES)
    .map((cause) =>
      h(
        "tr",
        h("td.number", count(cause.runs)),
        h("td", cause.kind),
        h("td.wide", { title: cause.message }, cause.message),
        h("td.id", h("a", { href: runLink(cause.example) }, cause.example)),
      ),
    );
  const header = [h("th.number", "runs"), h("th", "kind"), h("th", "error"), h("th", "example")];
  const title = h("h2", "Failures", more(summary.failures, SHOWN_CAUSES));
  return rows.length > 0 && h("section.card", title, table(header, rows));
}

const more = (items, shown) =>
  items.length > shown && h("small", `the first ${shown} of ${count(items.length)}`);
