import io
import json
import subprocess
import sys

import click
import pytest

from nexus_temporal.cli.display import print_summary
from nexus_temporal.errors import InputError
from nexus_temporal.journal.step import Decision, Waiting
from nexus_temporal.results.database import set_metadata
from nexus_temporal.results.reading.runs import Selection, count_runs
from nexus_temporal.results.reading.snapshot import snapshot
from nexus_temporal.results.recorder import add_decision
from nexus_temporal.terminal import printable
from tests.results.builder import START, Attempt

NOISY = "[bold]x[/bold] \x1b]0;title\x07\x1b[2J\x9b1m\u202e\r"


def test_control_characters_are_made_visible():
    assert printable("é\t\x1b[2J\x00\u202e\ud800\rx\r\n") == "é\t\\x1b[2J\\x00\\u202e\\ud800\\rx\n"


def test_the_summary_adds_up_spending_and_latency(batch, inspect_json):
    for index in range(1, 101):
        cost = None if index == 100 else 0.5
        batch.run(str(index), input_tokens=3, cost=cost, saved_calls=2, finished_at=START + index)
    total = inspect_json()["total"]
    assert total["latency"] == {"p50": 50, "p90": 90, "p99": 99}
    expected = {"input_tokens": 300, "cost": 49.5, "unpriced_runs": 1, "saved_calls": 200, "saved_cost": None}
    assert expected.items() <= total["spending"].items()


def test_failures_are_grouped_by_cause(batch, inspect_json):
    errors = [
        "KeyError: 'a' in row 1\nx",
        "KeyError: 'b' in row 429\ny",
        "Down: it answered 500",
        "Down: it answered 429",
    ]
    for index, error in enumerate(errors):
        batch.run(str(index), "failed", failure_kind="task", error=error)
    causes = [(cause["runs"], cause["message"], cause["example"]) for cause in inspect_json()["failures"]]
    assert causes == [(2, "KeyError: 'a' in row 1", "0"), (1, errors[2], "2"), (1, errors[3], "3")]


def test_the_closing_summary_says_why_the_batch_stopped(batch, monkeypatch):
    monkeypatch.chdir(batch.path.parent)
    batch.run("a", "pending", waiting=[Waiting("event", "go", "go")])
    set_metadata(batch.db, "paused", "The key was refused.")
    print_summary(batch.db, text := io.StringIO())
    assert "Paused    The key was refused." in text.getvalue()
    assert "nexus signal -d results.db a go [JSON]" in text.getvalue()


def test_runs_are_listed_by_status(batch, inspect, inspect_json):
    for status in ("timeout", "success", "failed"):
        batch.run(f"run-{status}", status)
    listed = inspect_json("--status", "failed", "--status", "timeout")
    assert [run["run_id"] for run in listed] == ["run-timeout", "run-failed"]
    assert inspect("--status", "all").count("run-") == 3
    assert inspect_json("--waiting") == []


@pytest.mark.parametrize("run_id", ["a", "it's $(x) *", "-a", "two\nlines\x1b é"])
def test_a_shell_reads_each_answering_command_as_meant(batch, inspect_json, run_id):
    batch.run(run_id, "failed", waiting=[Waiting(kind, "send", "key") for kind in ("approval", "resolve")])
    approval, resolve = inspect_json("--waiting")[0]["waiting"]
    for line, verb, options in [
        (approval["commands"][0], "approve", ["--call", "key"]),
        (resolve["commands"][1], "resolve", ["--call", "key", "--allow"]),
    ]:
        echoed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"]).decode().split("\0")[:-1]
        rest = [*options, "--", run_id] if run_id == "-a" else [run_id, *options]
        assert echoed == ["nexus", verb, "-d", str(batch.path), *rest]


def test_a_run_shows_its_attempts_relatives_and_decisions(batch, inspect):
    batch.run("first")
    run = batch.run("a", reward=1, attempt=2, depends_on=["first"]).solve(replayed=True)
    run.step("tool", "send", input={"to": "bo"}, effect_key="key")
    run.log("second try")
    Attempt(batch, "a", 1).log("first try")
    batch.run("last", "pending", depends_on=["a"])
    add_decision(batch.db, Decision(verdict="approve", target="key", by="ann", at=START), "a")
    text = click.unstyle(inspect("a"))
    for part in (
        "Depends on first (success)",
        "Needed by last (pending)",
        "KeyError: 'answer'",
        'ann  approve  send({"to":"bo"})',
        "assistant step 1, replayed",
        "It is 42.",
    ):
        assert part in text
    assert "second try" in inspect("a", "--logs")
    assert "first try" in inspect("a", "--logs", "--attempt", 1)


def test_the_trace_is_a_tree_of_numbered_steps(batch, inspect, inspect_json):
    run = batch.run("a", "running").solve()
    run.event("1", "task.solve.graded", at=0.45, data={"ok": True})
    run.event("1.2", "tool.send.start", at=0.46)
    run.step("approval", "send", span="1.2")
    nodes = inspect_json("a")["trace"]
    assert [(node.get("depth", 0), node["kind"], node.get("step")) for node in nodes] == [
        (0, "task", None),
        (1, "agent", None),
        (2, "model", 1),
        (2, "tool", 2),
        (2, "model", 3),
        (1, "emitted", None),
        (1, "tool", None),
        (2, "approval", 4),
    ]
    text = click.unstyle(inspect("a", "--trace"))
    assert '2  │ │ tool calculate [100 ms] {"expression":"6 * 7"} → 42' in text
    assert "tool send [unfinished]" in text


def test_without_trace_events_the_trace_is_the_steps(batch, inspect_json):
    batch.run("a").solve(replayed=True)
    batch.db.execute("DELETE FROM trace_events")
    nodes = inspect_json("a")["trace"]
    assert [(node["step"], node.get("replayed", False)) for node in nodes] == [
        (1, True),
        (2, True),
        (3, False),
    ]
    assert min(node["started"] for node in nodes) == START, "a replayed step took no time in this attempt"


@pytest.mark.parametrize(
    "arguments",
    [(), ("--by", "key"), ("--status", "all"), ("--waiting",), (NOISY,), (NOISY, "--trace", "--logs")],
)
def test_a_runs_text_cannot_drive_the_terminal(batch, inspect, arguments):
    waiting = [Waiting("approval", NOISY, "key", {"text": NOISY})]
    columns = {"variant": NOISY, "error": NOISY, "metadata": {"key": NOISY}, "waiting": waiting}
    batch.run(NOISY, "failed", **columns).solve(NOISY, NOISY).log(NOISY)
    batch.run("other", reward=1, variant="other")
    text, data = inspect(*arguments), inspect("--json", *arguments)
    assert "[bold]x[/bold] \\x1b]0;title\\x07\\x1b[2J\\x9b1m\\u202e" in text
    assert not set("\x1b\x07\x9b\u202e\r") & set(click.unstyle(text) + data)
    assert "\x1b[2J" not in text
    assert json.dumps(NOISY) in json.dumps(json.loads(data))


def test_a_reader_sees_one_state_while_the_batch_goes_on(batch):
    batch.run("a")
    with snapshot(batch.path) as db:
        assert count_runs(db, Selection()) == 1
        batch.run("b")
        assert count_runs(db, Selection()) == 1


def test_mistakes_are_named(batch, inspect):
    batch.run("q1#1")
    with pytest.raises(InputError, match=r"no run 'q1'\. Similar ids: 'q1#1'"):
        inspect("q1")
    with pytest.raises(InputError, match="no attempt 2"):
        inspect("q1#1", "--attempt", 2)
    with pytest.raises(click.UsageError, match="give its RUN_ID"):
        inspect("--logs")


@pytest.mark.parametrize("damage", ["newer", "text", "truncated"])
def test_a_file_that_cannot_be_read_is_refused_and_untouched(batch, inspect, damage):
    batch.run("a")
    if damage == "newer":
        set_metadata(batch.db, "schema_version", "999")
    batch.db.close()
    whole = batch.path.read_bytes()
    content = {"newer": whole, "text": b"id,question\n" * 99, "truncated": whole[: len(whole) // 2]}[damage]
    batch.path.write_bytes(content)
    with pytest.raises(InputError, match=r"results\.db (has schema version 999|cannot be read)"):
        inspect()
    assert batch.path.read_bytes() == content


def test_inspecting_imports_nothing_heavy(batch):
    batch.run("a").solve()
    script = f"""if True:
        import sys
        from nexus_temporal.cli.results import inspect_batch
        inspect_batch(["-d", {str(batch.path)!r}, "a"], standalone_mode=False)
        print(sorted({{"pydantic", "temporalio", "openai", "aiohttp"}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"
