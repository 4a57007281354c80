"""Turns a batch that was submitted as plain JSON into a plan."""

from collections import Counter
from typing import Any

from msgspec import Raw
from pydantic import Field

from nexus_temporal.config import graph
from nexus_temporal.config.identity import config_digest
from nexus_temporal.config.models import BatchConfig, BatchItem, Settings
from nexus_temporal.config.problems import parse
from nexus_temporal.journal.calls import Ticket
from nexus_temporal.jsondata import dumps, plain
from nexus_temporal.validation import check_prices
from nexus_temporal.workflow.messages import Given, Item, Listing, Plan, State
from nexus_temporal.workflow.site import Site


class Submission(Settings):
    items: list[BatchItem]
    batch_config: BatchConfig = Field(default_factory=BatchConfig)


def admit(data: Any, batch_id: str, site: Site) -> Plan:
    """Raises InputError, so that one bad item stops the whole batch before any of it runs."""
    submission = parse(Submission, data, "NexusBatch's input")
    graph.check_ids(item.run_id for item in submission.items)
    needs = {item.run_id: list(dict.fromkeys(item.depends_on)) for item in submission.items}
    dependents = Counter(need for run_needs in needs.values() for need in run_needs)
    items = {}
    for position, item in enumerate(submission.items, 1):
        config = site.admit(item.config, f"the run {item.run_id!r}", is_resolved=False)
        if submission.batch_config.max_cost is not None:
            check_prices(config, "batch_config.max_cost")
        epoch = 1 if item.epoch is None else item.epoch
        items[item.run_id] = Item(
            Ticket(batch_id, item.run_id, epoch=epoch, config_digest=config_digest(config)),
            Raw(dumps(plain(config.model_dump(exclude_defaults=True)))),
            Given(),
            Listing(item.sample_id, item.variant, item.epoch, Raw(dumps(item.metadata))),
            position,
            needs[item.run_id],
            item.conflict_groups,
            dependents[item.run_id],
        )
    state = State([items[run_id] for run_id in graph.order(needs)])
    return Plan(batch_id, submission.batch_config.model_dump(), state)
