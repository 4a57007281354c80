"""A batch's summary and its lists of runs, as lines for the terminal."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import click

from nexus_temporal.cli.display_text import (
    block,
    coloured,
    dim,
    dollars,
    duration,
    heading,
    moment,
    one_line,
    plural,
    table,
)
from nexus_temporal.jsondata import dumps_text
from nexus_temporal.results.reading.answers import command, with_commands
from nexus_temporal.results.reading.runs import Record, Selection, list_runs
from nexus_temporal.results.reading.scores import LEFT_OUT, Estimate, PassAtK
from nexus_temporal.results.reading.summary import Group, Spending, Summary, summarise

_SHOWN_CAUSES = 8
_SHOWN_WAITS = 3
_WAIT_TIMES = (("since", "since"), ("until", "deadline"))


def print_summary(db: sqlite3.Connection, file: IO[str]) -> None:
    path = Path(db.execute("PRAGMA database_list").fetchone()["file"])
    nearby = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    echo(summary_lines(db, summarise(db), nearby), file)


def echo(lines: Iterable[str], file: IO[str]) -> None:
    click.echo("\n".join(lines), file, color=False if os.environ.get("NO_COLOR") else None)


def summary_lines(db: sqlite3.Connection, summary: Summary, path: Path) -> Iterator[str]:
    total = summary.total
    counts = [coloured(status, f"{count:,} {status}") for status, count in total.statuses.items() if count]
    yield _fact("Runs", f"{total.runs:,}" + (f": {', '.join(counts)}" if counts else ""))
    if summary.paused:
        yield _fact("Paused", click.style("\n".join(block(summary.paused, 10)).lstrip(), fg="yellow"))
    yield from _score_lines(total, pooled=summary.by == "variant" and len(summary.groups) > 1)
    yield from _spending_lines(total.spending)
    if total.latency:
        yield _fact("Latency", ", ".join(f"{name} {duration(s)}" for name, s in total.latency.items()))
    if summary.by:
        yield ""
        yield from _group_table(summary.by, summary.groups)
    if summary.failures:
        yield heading("Failures")
        rows = [
            (f"{cause.runs:,}", cause.kind or "-", one_line(cause.example), one_line(cause.message, 160))
            for cause in summary.failures[:_SHOWN_CAUSES]
        ]
        yield from table(("runs", "kind", "example", "error"), rows)
        if len(summary.failures) > _SHOWN_CAUSES:
            yield dim(f"and {plural(len(summary.failures) - _SHOWN_CAUSES, 'more cause')}")
    if summary.waiting:
        yield heading("Waiting")
        first = list_runs(db, Selection(waiting=True), limit=_SHOWN_WAITS)
        yield from waiting_lines(with_commands(run, path) for run in first)
        if summary.waiting > _SHOWN_WAITS:
            listing = command("inspect-batch", path, option="--waiting")
            yield dim(f"and {summary.waiting - _SHOWN_WAITS:,} more: {listing}")


def _fact(label: str, text: str) -> str:
    return click.style(f"{label:<10}", bold=True) + text


def _score_lines(group: Group, *, pooled: bool) -> Iterator[str]:
    if score := group.score:
        basis = f"over {plural(score.runs, 'run')} of {plural(score.reward.samples, 'sample')}"
        yield _fact("Reward", f"{_estimate(score.reward)} {basis}{', all variants' if pooled else ''}")
        if score.failed:
            yield _fact("", f"including {plural(score.failed, 'failed run')} at {score.failure_reward:g}")
    if group.left_out and (score or "endpoint" in group.left_out):
        reasons = ", ".join(f"{count:,} {LEFT_OUT[reason]}" for reason, count in group.left_out.items())
        yield _fact("Left out", click.style(reasons, fg="yellow"))
    if score:
        yield _fact("Pass", ", ".join(f"pass@{rate.k} {_rate(rate)}" for rate in score.pass_at))


def _spending_lines(spent: Spending) -> Iterator[str]:
    if spent.model_calls or spent.tool_calls:
        tokens = f"{spent.input_tokens:,} tokens in, {spent.output_tokens:,} out"
        calls = f"{plural(spent.model_calls, 'model call')}, {plural(spent.tool_calls, 'tool call')}"
        cost = "" if spent.cost is None else f", {dollars(spent.cost)}"
        unpriced = f" ({plural(spent.unpriced_runs, 'run')} with no known price)" * bool(spent.unpriced_runs)
        yield _fact("Spent", f"{calls}, {tokens}{cost}{unpriced}")
    if spent.saved_calls:
        cost = "" if spent.saved_cost is None else f", {dollars(spent.saved_cost)}"
        saved = f"{plural(spent.saved_calls, 'call')}, {spent.saved_tokens:,} tokens{cost}"
        yield _fact("Saved", f"{saved}, answered by the journal or the cache")


def _group_table(by: str, groups: list[Group]) -> Iterator[str]:
    rates = [{rate.k: _rate(rate) for rate in group.score.pass_at} if group.score else {} for group in groups]
    ks = sorted({1, max((k for by_k in rates for k in by_k), default=1)})
    rows = [
        (
            "(none)" if group.value is None else one_line(group.value, 60),
            f"{group.runs:,}",
            f"{group.score.failed:,}" if group.score else "-",
            f"{sum(group.left_out.values()):,}",
            _estimate(group.score.reward) if group.score else "-",
            _estimate(group.difference, "+") if group.difference else "-",
            *(by_k.get(k, "-") for k in ks),
            f"{group.spending.input_tokens + group.spending.output_tokens:,}",
            dollars(group.spending.cost),
            duration(group.latency.get("p50")),
        )
        for group, by_k in zip(groups, rates, strict=True)
    ]
    scores = ("reward", "vs first", *(f"pass@{k}" for k in ks))
    return table((one_line(by), "runs", "failed", "left out", *scores, "tokens", "cost", "p50"), rows)


def _estimate(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.mean:{sign}.3f}" + ("" if estimate.stderr is None else f" ± {estimate.stderr:.3f}")


def _rate(rate: PassAtK) -> str:
    basis = f" ({rate.samples:,} of {rate.samples + rate.too_few:,})" if rate.too_few else ""
    return f"{rate.rate:.3f}{basis}"


def list_lines(runs: Iterable[Record]) -> Iterable[str]:
    rows = [
        (
            one_line(run["run_id"]),
            coloured(run["status"]),
            run["failure_kind"] or "-",
            str(run["attempt"]),
            "-" if run["reward"] is None else f"{run['reward']:g}",
            f"{run['tokens']:,}",
            dollars(run["cost"]),
            duration(run["seconds"]),
            one_line(run["error"] or "", 160),
        )
        for run in runs
    ]
    header = ("run", "status", "kind", "attempt", "reward", "tokens", "cost", "time", "error")
    return table(header, rows) if rows else ["No run has that status."]


def waiting_lines(runs: Iterable[Record]) -> Iterable[str]:
    return [line for run in runs for line in waits(run)] or ["No run is waiting."]


def waits(run: Record) -> Iterator[str]:
    for wait in run["waiting"] or ():
        name = one_line(wait["name"])
        # Whole, since a person approves what they read here.
        call = f"{name}({one_line(dumps_text(wait.get('arguments') or {}))})"
        need = {"approval": f"approval of {call}", "event": f"the event {name}"}
        text = need.get(wait["kind"], f"a decision on {call}, which may have happened already")
        times = [f", {word} {moment(wait[key])}" for word, key in _WAIT_TIMES if wait.get(key)]
        yield f"{one_line(run['run_id'])} waits for {text}{dim(''.join(times))}"
        yield from (f"  {line}" for line in wait["commands"])
