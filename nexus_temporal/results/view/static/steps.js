// A run's transcript and timeline.

import { asText, count, duration, h, json, plural } from "./dom.js";
import { get } from "./state.js";

const FOLDED_LENGTH = 3000;
const DEEPEST_INDENT = 12;

const tag = (text) => h("span.tag", text);

export function transcript(run, some) {
  if (!run.conversations.length) return h("p.empty", "This attempt has no model reply on record.");
  const items = run.conversations.flatMap((conversation, index) => [
    () => title(conversation, index, run.conversations.length),
    ...conversation.messages.map((item, position) => () => message(item, `${index} ${position}`)),
  ]);
  return some(items, (build) => build());
}

function title({ client, request, omitted, omitted_from }, index, total) {
  const shared = omitted > 0 && `; the first ${count(omitted)} messages are those of step ${omitted_from}`;
  return h(
    "h3",
    `Conversation${total > 1 ? ` ${index + 1}` : ""}`,
    h("small", asText(request.model) ?? client, shared),
  );
}

function message({ role, text, reasoning, calls = [], step, replayed, error, resent_as }, key) {
  const fold = (title, content) =>
    h("details", h("summary", { "data-key": `${key} ${title}` }, title), content);
  const long = text.length > FOLDED_LENGTH;
  return h(
    "article.message",
    { "data-role": role },
    h("div.role", h("b", role), step && h("span.muted", `step ${step}`), replayed && tag("replayed")),
    h(
      "div.content",
      reasoning && fold("Reasoning", h("p.muted", reasoning)),
      text && h("p", text.slice(0, FOLDED_LENGTH)),
      long &&
        fold(`${plural(text.length - FOLDED_LENGTH, "more character")}`, h("p", text.slice(FOLDED_LENGTH))),
      calls.map((call) => h("pre.call", h("b", call.name), " ", asText(call.arguments))),
      resent_as != null && fold("As later prompts have it", h("p", resent_as)),
      error && h("p.error", error),
    ),
  );
}

export function timeline(run, some) {
  const nodes = run.trace;
  if (!nodes.length) return h("p.empty", "Nothing is on record.");
  const start = nodes.reduce((time, node) => Math.min(time, node.started), Infinity);
  const end = nodes.reduce((time, node) => Math.max(time, node.finished ?? node.started), start + 0.001);
  const share = (seconds) => `${(100 * seconds) / (end - start)}%`;
  const row = (node, index) => {
    const classes = ["bar", node.kind, node.replayed && "replayed", node.error && "failed"];
    const place = { left: share(node.started - start), width: share((node.finished ?? end) - node.started) };
    const indent = { paddingLeft: `${Math.min(node.depth ?? 0, DEEPEST_INDENT)}rem` };
    const whole = h("div.whole");
    return h(
      "details.span",
      { ontoggle: (event) => event.target.open && expand(run, node, whole) },
      h(
        "summary",
        { "data-row": true, "data-key": `node ${index}` },
        h("span.number.muted", node.step),
        h(
          "span.name",
          { style: indent },
          h("span.muted", `${node.kind} `),
          node.name,
          [node.replayed && "replayed", node.cached && "cached", node.tries && `${node.tries} tries`]
            .filter(Boolean)
            .map(tag),
          h(
            node.error ? "span.error" : "span.muted",
            (node.error ?? node.output) && " → ",
            node.error ?? node.output,
          ),
        ),
        h("span.track", h("span", { class: classes.filter(Boolean).join(" "), style: place })),
        h(
          "span.number.muted",
          node.finished == null ? "unfinished" : node.seconds != null && duration(node.seconds),
        ),
      ),
      whole,
    );
  };
  const axis = h("span.axis", h("span", "0"), h("span", duration(end - start)));
  return [h("div.ruler.muted", h("span.number", "step"), h("span"), axis), some(nodes, row)];
}

async function expand(run, node, target) {
  const place = { run: run.run_id, attempt: run.shown_attempt, step: node.step };
  const step = node.step ? await get("step", place).catch(() => node) : node;
  const parts = { Input: step.input, Output: step.output, Error: node.error, Logs: step.logs };
  const given = Object.entries(parts).filter(([, value]) => value != null && value !== "");
  target.replaceChildren(
    ...given.flatMap(([name, value]) => [
      h("h3", name),
      typeof value === "string" ? h("pre", value) : json(value),
    ]),
  );
}
