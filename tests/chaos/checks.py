"""The promises, checked by the endpoint's and the tools' ledgers. Each check yields what it finds broken."""

import bisect
import itertools
import json
from collections import Counter, defaultdict

from tests.chaos.batch import MARK


def violations(trial, undisturbed):
    """`undisturbed` is the `results()` of the same runs without faults."""
    checks = [side_effects, repeats, recorded_steps, order, endings]
    return [*(found for check in checks for found in check(trial)), *differences(trial, undisturbed)]


def side_effects(trial):
    ledger = trial.ledger()
    for call, count in Counter(each.call for each in ledger if each.kind in ("once", "approved")).items():
        if count > 1:
            yield f"side effect repeated: {call} ran {count} times"
    keys = {(each.call, each.key) for each in ledger if each.kind == "idempotent"}
    if not len(keys) == len(dict(keys)) == len({key for _, key in keys}):
        yield f"side effect repeated: calls and idempotency keys are not one to one in {sorted(keys)}"
    query = "SELECT run_id, min(decided_at) FROM decisions WHERE verdict = 'approve' GROUP BY run_id"
    approved = dict(trial.project.rows(query))
    for each in ledger:
        if each.kind == "approved" and each.time < approved.get(each.run_id, float("inf")):
            yield f"not approved: {each.call}"


def repeats(trial):
    """A result that the model has been sent was journaled, so its call must never be made again."""
    first_sent, used = {}, defaultdict(set)
    for request in trial.endpoint.requests:
        for mark in MARK.finditer(json.dumps(request.body)):
            first_sent.setdefault(mark[1], request.time)
            used[mark[1]].add(mark[0])
    for (output,) in trial.project.rows("SELECT output FROM runs WHERE output IS NOT NULL"):
        for mark in MARK.finditer(output):
            used[mark[1]].add(mark[0])
    for call, results in used.items():
        if len(results) > 1:
            yield f"journaled call made again: {len(results)} different results of {call} were used"
    for each in _timely(trial):
        if each.time > first_sent.get(each.call, float("inf")):
            yield f"journaled call made again: {each.call} ({each.kind}), after its result had been used"


def _timely(trial):
    """Without the calls that a frozen worker had in flight, which arrive after others have replaced them."""
    return [each for each in trial.ledger() if not any(a <= each.time <= b for a, b in trial.freezes)]


def recorded_steps(trial):
    final = dict(trial.project.rows("SELECT id, json_extract(body, '$.digest') FROM steps"))
    for step_id, digest in trial.recorded.items():
        if step_id not in final or final[step_id] != digest:
            yield f"step lost: {step_id} was in results.db, and has gone or changed"


def order(trial):
    ledger = _timely(trial)
    times, groups = defaultdict(list), defaultdict(set)
    for each in ledger:
        times[each.run_id].append(each.time)
    for run in trial.runs:
        for need in run.get("depends_on", ()):
            if min(times[run["run_id"]], default=float("inf")) < max(times[need], default=0):
                yield f"out of order: {run['run_id']} began before {need} had ended"
        for group in run.get("metadata", {}).get("conflict_groups", ()):
            groups[group].add(run["run_id"])
    for group, members in groups.items():
        # A run that was stopped gives up its group, so each command's turns are counted apart.
        calls = [
            (bisect.bisect(trial.starts, each.time), each.run_id) for each in ledger if each.run_id in members
        ]
        turns = [turn for turn, _ in itertools.groupby(calls)]
        if len(turns) != len(set(turns)):
            yield f"out of order: the runs of {group} overlapped, as {turns}"


def endings(trial):
    """Resuming must not hide a failure: a fault may leave an unknown outcome, or use up a call's tries."""
    query = "SELECT run_id, status, failure_kind, coalesce(error, '') FROM attempts WHERE status != 'success'"
    for run_id, status, kind, error in trial.project.rows(query):
        if kind != "unknown_outcome" and "no worker could finish" not in error:
            yield f"attempt failed: {run_id} was left {status} ({kind}): {error[:500]}"
    for command in trial.commands:
        if "Traceback" in command.stderr and "KeyboardInterrupt" not in command.stderr:
            yield f"traceback: {command.stderr[command.stderr.index('Traceback') :][:2000]}"


def results(trial):
    """What must not depend on faults, by run. A call that was cut off stays on record as `started`."""
    rows = trial.project.rows
    found = {}
    query = (
        "SELECT run_id, attempt, status, reward, output, model_calls, input_tokens, output_tokens FROM runs"
    )
    for run_id, attempt, status, reward, output, *paid in rows(query):
        last = "WHERE run_id = ? AND attempt = ?"
        steps = f"SELECT kind, name, status FROM steps WHERE id IN (SELECT step_id FROM journal {last})"
        logs = rows(f"SELECT content FROM log_chunks {last} ORDER BY seq", run_id, attempt)
        found[run_id] = {
            "status": status,
            "reward": reward,
            "output": json.loads(MARK.sub(r"<\1>", output or "null")),
            "model calls and tokens": paid,
            "journal": sorted(step for step in rows(steps, run_id, attempt) if step[2] != "started"),
            "trace": rows(f"SELECT name, count(*) FROM trace_events {last} GROUP BY name", run_id, attempt),
            "logs": "".join(content for (content,) in logs),
        }
        if agent := (found[run_id]["output"] or {}).get("agent_output"):
            # Of agents that run at once, either may be the last.
            is_alone = len(found[run_id]["output"]["task_output"]["answers"]) == 1
            found[run_id]["output"]["agent_output"] = agent if is_alone else None
    return found


def differences(trial, undisturbed):
    found = results(trial)
    for run_id, expected in undisturbed.items():
        for name, value in expected.items():
            if (actual := found.get(run_id, {}).get(name)) != value:
                yield f"results differ: {name} of {run_id} is {actual!r:.3000}, and not {value!r:.3000}"


def undisturbed_results(trial):
    with trial:
        trial.wait()
    expected = results(trial)
    calls = Counter(each.call for each in trial.ledger())
    assert (len(trial.commands), set(calls.values())) == (1, {1}), trial.commands[0].stderr
    assert not (found := violations(trial, expected)), found
    return expected
