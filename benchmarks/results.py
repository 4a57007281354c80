"""Times the readers of results.db on a large batch: python -m benchmarks.results [--runs N]"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from nexus_temporal.results.database import transaction
from tests.results.builder import START, Builder, assistant, user

NEXUS = str(Path(sys.executable).with_name("nexus"))


def build(path: Path, runs: int) -> None:
    """Two variants and four epochs. A run has about 4 KB of config and output, and three steps."""
    rng = random.Random(0)
    batch = Builder(path)
    with transaction(batch.db):
        for index in range(runs):
            sample, variant, epoch = f"q{index // 8}", ("big", "small")[index // 4 % 2], index % 4 + 1
            question, answer = f"{sample}: " + "How many? " * 70, f"{index}: " + "Count them. " * 150
            kind = rng.choices([None, "task", "endpoint"], [95, 3, 2])[0]
            reward = None if kind else float(rng.random() < 0.6)
            agent_output = {"output": answer[:200], "messages": [user(question), assistant(answer)]}
            batch.run(
                f"{sample}/{variant}#{epoch}",
                "failed" if kind else "success",
                reward,
                sample_id=sample,
                variant=variant,
                epoch=epoch,
                failure_kind=kind,
                error=kind and f"ValueError: run {index} failed\n  tasks.py:12 in solve",
                input_tokens=rng.randrange(4000),
                output_tokens=rng.randrange(800),
                cost=rng.random() / 100,
                model_calls=2,
                tool_calls=1,
                started_at=START + index / 40,
                finished_at=START + index / 40 + rng.expovariate(0.2),
                config={
                    "task": "solve",
                    "task_config": {"instance": {"question": question, "level": index % 5}},
                },
                output={"success": not kind, "task_output": {"reward": reward}, "agent_output": agent_output},
            ).solve(question, answer)
    batch.db.close()


def measure(*arguments: str) -> dict[str, float]:
    began = time.perf_counter()
    with subprocess.Popen([NEXUS, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"nexus {' '.join(arguments)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": round(time.perf_counter() - began, 2), "peak_mb": round(peak / 1e6)}


def first_page(db: str) -> dict[str, float]:
    """The three requests that the page makes at once before it draws."""
    with subprocess.Popen([NEXUS, "view", "-d", db], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            began = time.perf_counter()
            with ThreadPoolExecutor() as pool:
                list(
                    pool.map(
                        lambda route: direct.open(f"{url}api/{route}").read(), ("summary", "plots", "runs")
                    )
                )
            return {"seconds": round(time.perf_counter() - began, 2)}
        finally:
            server.terminate()


@click.command()
@click.option("--runs", default=100_000, show_default=True)
def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.db")
        build(path, runs)
        db = str(path)
        print(json.dumps({"runs": runs, "file_mb": round(path.stat().st_size / 1e6)}))
        print("inspect-batch", json.dumps(measure("inspect-batch", "-d", db)))
        print("inspect-batch --by level", json.dumps(measure("inspect-batch", "-d", db, "--by", "level")))
        print("view, first page", json.dumps(first_page(db)))
        for form in ("jsonl", "csv", "ctrf", "atif", "full"):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                measured = measure("export", "-d", db, "--format", form, "-o", f"{scratch}/out")
                print(f"export {form}", json.dumps(measured))


if __name__ == "__main__":
    main()
