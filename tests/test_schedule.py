"""The schedule, over random DAGs, groups, failures, caps, pages and restarts of the coordinator."""

import random
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from msgspec import Raw

from nexus_temporal.config.models import BatchItem, RunInput
from nexus_temporal.results import intake, recorder, selection
from nexus_temporal.results.database import open_for_writing
from nexus_temporal.workflow.messages import State
from nexus_temporal.workflow.schedule import Schedule


def random_batch(chance):
    ids = [f"r{number}" for number in range(chance.randint(1, 30))]
    items = [
        BatchItem(
            run_id=run_id,
            config=RunInput(task="t"),
            depends_on=chance.sample(ids[:index], min(index, chance.choice([0, 0, 1, 3]))),
            metadata={"conflict_groups": chance.sample("abcd", chance.choice([0, 0, 1, 2]))},
        )
        for index, run_id in enumerate(ids)
    ]
    chance.shuffle(items)
    return {item.run_id: item for item in items}


def execute(db, batch, chosen, failing, chance):
    """Plays the coordinator's part, checking every move. Returns the runs that started."""
    cap, started, without_slot = chance.randint(1, 5), [], set()
    unread = list(selection.items(db, "batch", selection.arrange(db, chosen)[0], 0))
    succeeded = {row[0] for row in db.execute("SELECT run_id FROM runs WHERE status = 'success'")}
    expected, ended = {item.ticket.run_id for item in unread}, set()
    schedule = Schedule(cap, State())
    while True:
        while item := schedule.next_to_resume():
            without_slot.remove(item.ticket.run_id)
        while item := schedule.next_to_start():
            started.append(run_id := item.ticket.run_id)
            assert set(batch[run_id].depends_on) <= succeeded
            assert {need: bytes(raw) for need, raw in item.given.upstream.items()} == {
                need: f'"{need}"'.encode() for need in batch[run_id].depends_on
            }
        if schedule.has_free_slot and unread:
            size = chance.randint(1, 6)
            schedule.add(unread[:size])
            del unread[:size]
            continue
        for verdict in schedule.verdicts:
            recorder.conclude(db, verdict.run_id, verdict.status, verdict.failure_kind, verdict.error, 0)
            assert any(
                repr(need) in verdict.error for need in set(batch[verdict.run_id].depends_on) - succeeded
            )
            ended.add(verdict.run_id)
        schedule.verdicts.clear()
        active = list(schedule.active)
        held = Counter(group for run_id in active for group in batch[run_id].conflict_groups)
        assert len(set(active) - without_slot) <= cap
        assert max(held.values(), default=0) <= 1
        if len(set(active) - without_slot) < cap:  # so nothing that could start is held up
            for run_id in expected - ended - set(active):
                item = batch[run_id]
                assert not succeeded.issuperset(item.depends_on) or held.keys() & item.conflict_groups
        if not active:
            assert ended == expected
            return started
        run_id, move = chance.choice(active), chance.random()
        if move < 0.1:
            schedule.save(state := State())
            schedule = Schedule(cap, msgspec.json.decode(msgspec.json.encode(state), type=State))
        elif run_id in without_slot:
            schedule.want_slot(run_id)
        elif move < 0.3:
            schedule.release_slot(run_id)
            without_slot.add(run_id)
        else:
            ended.add(run_id)
            schedule.finish(run_id, run_id not in failing, Raw(f'"{run_id}"'))
            recorder.conclude(db, run_id, "failed", "task", "failed", 0)
            if run_id not in failing:
                succeeded.add(run_id)
                query = "UPDATE runs SET status = 'success', failure_kind = NULL, output = ? WHERE run_id = ?"
                db.execute(query, (f'{{"task_output":"{run_id}"}}', run_id))


def below(batch, causes):
    found = set()
    while more := {
        i for i, item in batch.items() if i not in found and (found | causes) & {*item.depends_on}
    }:
        found |= more
    return found


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)])
def test_order_groups_and_cap_hold_and_a_retry_revives_exactly_the_dependents(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        batch, db = random_batch(chance), open_for_writing(Path(":memory:"), create=True)
        intake.add(db, batch.values())
        failing = {run_id for run_id in batch if chance.random() < 0.15}
        started = execute(db, batch, selection.choose(db, selection.Selection()), failing, chance)
        cancelled = below(batch, failing)
        assert sorted(started) == sorted(batch.keys() - cancelled), seed
        assert {
            row[0] for row in db.execute("SELECT run_id FROM runs WHERE status = 'cancelled'")
        } == cancelled

        failed = failing - cancelled
        still_failing = {run_id for run_id in sorted(failed) if chance.random() < 0.5}
        chosen = selection.choose(db, selection.Selection(retry_only=True))
        again = execute(db, batch, chosen, still_failing, chance)
        assert sorted(again) == sorted(failed | cancelled - below(batch, still_failing)), seed
