"""The work of `nexus run`, `run-batch`, `fork` and `sync`."""

import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from nexus_temporal.cli.display import print_summary
from nexus_temporal.cli.progress import Progress
from nexus_temporal.cli.session import choose_cluster, execute, exit_code, take_stdout
from nexus_temporal.cli.watching import Approver, Screen
from nexus_temporal.config.models import BatchItem, RunInput
from nexus_temporal.errors import InputError, StoppedError
from nexus_temporal.host import code
from nexus_temporal.host.batch import Batch, import_folders
from nexus_temporal.results import decisions, forks, intake
from nexus_temporal.results.database import get_metadata, transaction
from nexus_temporal.results.outputs import output_of
from nexus_temporal.results.selection import Selection, choose
from nexus_temporal.terminal import printable, printable_json


@contextlib.contextmanager
def _naming(source: Path | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(source)):
            raise
        raise InputError(f"{source}: {error}") from None


async def _choose_server(batch: Batch, options: dict[str, Any]) -> None:
    """Takes the cluster's options out of `options`."""
    given = [options.pop(name) for name in ("address", "task_queue", "blob_store", "key_file")]
    if batch.is_running:  # on the cluster that it remembers, though perhaps at a new address
        batch.cluster = choose_cluster(
            batch.cluster, None if given[0] == "embedded" else given[0], None, *given[2:]
        )
        await batch.catch_up()
    batch.use(choose_cluster(batch.cluster, *given))
    await batch.catch_up()


async def run_many(
    source: Path | None,
    overrides: Sequence[str],
    *,
    db: Path,
    max_concurrent: int | None,
    limit: int | None,
    rerun_changed: bool,
    detach: bool,
    **options: Any,
) -> int:
    from nexus_temporal.config.sources import load_source

    stdout, progress = take_stdout(), Progress()
    code.search(())
    loaded = load_source(source, overrides) if source else None
    async with Batch.open(db, progress.say, create=loaded is not None) as batch:
        await _choose_server(batch, options)
        if detach and batch.cluster is None:
            raise InputError("--detach needs --address: the embedded Temporal stops with this command.")
        with transaction(batch.db):
            given: list[str] = []
            if loaded:
                batch.configure(loaded.batch_config)
                items = itertools.islice(loaded.items, limit)
                with _naming(source):
                    given = batch.add(items, loaded.folder, rerun_changed=rerun_changed)
                if not given:
                    raise InputError(f"{source} has no runs.")
            else:
                batch.override(overrides)
            if max_concurrent:
                batch.configure(batch.config.model_copy(update={"max_concurrent": max_concurrent}))
            selection = Selection(only=given if loaded and limit else None, limit=limit, **options)
            chosen = choose(batch.db, selection)
            batch.prepare_to_run(chosen, given)
        batch.secrets.save()
        stopped = await execute(batch, progress, chosen, retries=selection.retries, detach=detach)
        if detach:
            print(get_metadata(batch.db, "batch_id"), file=stdout, flush=True)
        elif stopped is None:
            print_summary(batch.db, stdout)
        if stopped is not None:
            return stopped
        return exit_code(batch.db, (given or chosen) if limit else None)


async def run_one(
    *,
    config: Path,
    overrides: Sequence[str],
    db: Path | None,
    run_id: str | None,
    rerun: bool,
    quiet: bool,
    **options: Any,
) -> int:
    stdout, progress, screen = take_stdout(), Progress(counts=False), Screen()
    code.search(())
    item = BatchItem(
        run_id=config.stem if run_id is None else run_id, config=RunInput.from_file(config, overrides)
    )
    scratch = None
    if db is None:  # not a temporary folder, since a run that does not succeed can be resumed from it
        runs = platformdirs.user_state_path("nexus-temporal", ensure_exists=True)
        scratch = Path(tempfile.mkdtemp(prefix="run-", dir=runs))
        db = scratch / "results.db"
    is_done = False
    try:
        async with Batch.open(db, progress.say, create=True) as batch:
            await _choose_server(batch, options)
            with transaction(batch.db), _naming(config):
                given = batch.add([item], config.parent, rerun_changed=rerun, rerun_flag="--rerun")
                chosen = choose(batch.db, Selection(only=given, rerun=given if rerun else (), **options))
                batch.prepare_to_run(chosen, given)
            batch.secrets.save()
            if sys.stdin.isatty():
                progress.on_tick = Approver(batch.db, item.run_id, screen).look
            shown: dict[str, Any] = {} if quiet else {"middleware": [screen], "echo": screen.show}
            stopped = await execute(batch, progress, chosen, retries=options["retries"], **shown)
            screen.write("")
            output = output_of(decisions.find_run(batch.db, item.run_id))
            if paused := get_metadata(batch.db, "paused"):
                output.error, output.failure_kind = paused, "limit" if "budget" in paused else "endpoint"
            if stopped is None or paused:
                print(printable_json(output.model_dump_json(indent=2)), file=stdout, flush=True)
            if scratch and stopped is None and not output.success:
                progress.say(f"The run is kept in {db}. Retry it with: nexus run-batch -d {db}")
            is_done = output.success
            return int(not output.success) if stopped is None else stopped
    finally:
        if scratch and (is_done or not db.exists()):
            shutil.rmtree(scratch)


async def run_forks(
    *, db: Path, run_id: str, overrides: Sequence[str], at: int, count: int, repeat_side_effects: bool
) -> int:
    stdout, progress = take_stdout(), Progress()
    async with Batch.open(db, progress.say) as batch:
        await batch.catch_up()
        code.search(import_folders(batch.db, db))
        with transaction(batch.db):
            decisions.find_run(batch.db, run_id)
            item = intake.stored_item(batch.db, run_id, overrides)
            assert isinstance(item.config, RunInput)
            item.config = batch.admit(run_id, item.config)
            made = forks.fork(batch.db, item, at, count, repeat_side_effects=repeat_side_effects)
            batch.prepare_to_run(made)
        batch.secrets.save()
        stopped = await execute(batch, progress, made)
        for fork_id in made:
            run = decisions.find_run(batch.db, fork_id)
            reward = "" if run["reward"] is None else f"\t{run['reward']:g}"
            print(f"{printable(fork_id)}\t{run['status']}{reward}", file=stdout, flush=True)
        return exit_code(batch.db, made) if stopped is None else stopped


async def sync(
    *,
    db: Path,
    batch_id: str | None,
    address: str | None,
    follow: bool,
    blob_store: str | None,
    key_file: str | None,
) -> int:
    stdout, progress = take_stdout(), Progress()
    async with Batch.open(db, progress.say, create=batch_id is not None) as batch:
        batch.cluster = choose_cluster(batch.cluster, address, None, blob_store, key_file)
        if batch.cluster is None:
            raise InputError(f"{db} is not from a cluster. Give --address and --batch-id.")
        await batch.attach(batch_id)
        failure = await batch.catch_up()
        stopped = await execute(batch, progress, ()) if follow and batch.is_running else None
        lost = [row[0] for row in batch.db.execute("SELECT run_id FROM runs WHERE failure_kind = 'lost'")]
        if lost:
            progress.say(
                f"Retention has removed the histories of {len(lost):,} runs: {', '.join(map(repr, lost))}"
            )
        if failure:
            raise StoppedError(f"The workflow ended early. {failure}")
        if stopped is None:
            print_summary(batch.db, stdout)
            return int(bool(lost)) if batch.is_running else exit_code(batch.db, None)
        return stopped
