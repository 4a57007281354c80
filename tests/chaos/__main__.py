"""Strike batches with faults, and check the promises: `python -m tests.chaos --faults 200 --seed 1`."""

import itertools
import random
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from tests.chaos.batch import make_runs
from tests.chaos.checks import undisturbed_results, violations
from tests.chaos.trial import Stuck, Trial, disturb, faults


@click.command(context_settings={"show_default": True})
@click.option("--faults", "wanted", default=200)
@click.option("--seed", default=1, help="Fixes the batch and the choices, though not the machine's timing.")
@click.option("--mode", type=click.Choice(["embedded", "cluster", "both"]), default="both")
@click.option("--runs", "count", default=12, help="In each batch.")
def main(wanted, seed, mode, count):
    """Run batches until that many faults have struck. The folder of a batch that breaks a promise is kept."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="chaos-"))
    runs, struck, broken = make_runs(seed, count), Counter(), 0
    expected = undisturbed_results(Trial(root / "undisturbed", runs))
    modes = itertools.cycle(["embedded", "cluster"] if mode == "both" else [mode])
    for number, where in enumerate(modes, 1):
        if (left := wanted - struck.total()) <= 0:
            break
        chance, folder, cluster = random.Random(f"{seed}/{number}"), root / str(number), where == "cluster"

        def note(fault, where=where):
            struck[f"{where}: {fault}"] += 1
            click.echo(f"  {struck.total()}. {fault}", err=True)

        with Trial(folder, runs, cluster=cluster) as trial:
            try:
                disturb(trial, itertools.islice(faults(chance, cluster=cluster), left), chance, note)
                found = violations(trial, expected)
            except Stuck as error:
                found = [f"stuck: {error}"]
        calls = Counter(each.call for each in trial.ledger())
        click.echo(
            f"Batch {number}, {where}: {len(calls)} calls, {calls.total() - len(calls)} repeated, "
            f"{trial.resolved} unknown outcomes, {len(found)} violations. {struck.total()} faults so far."
        )
        if found:
            broken += 1
            click.echo("\n".join([*found, f"Kept in {folder}"]))
        else:
            shutil.rmtree(folder)
    for fault, times in sorted(struck.items()):
        click.echo(f"{times:4} {fault}")
    if broken:
        sys.exit(f"{broken} batches broke a promise.")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
