"""Shows a batch's progress on stderr: a live display at a terminal, and plain lines elsewhere."""

import asyncio
import contextlib
import sqlite3
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nexus_temporal.cli.display_text import dollars, duration, one_line
from nexus_temporal.redaction import redact
from nexus_temporal.results import decisions
from nexus_temporal.results.reading.answers import command
from nexus_temporal.terminal import printable

if TYPE_CHECKING:
    from rich.live import Live

    from nexus_temporal.activity.worker import Activities

_PLAIN_SECONDS = 5.0
_RATE_SECONDS = 60.0
_WAITS_TOLD = 20


class Progress:
    def __init__(self, *, counts: bool = True) -> None:
        self.on_tick: Callable[[], None] | None = None  # asks for approvals, so they are not also told
        self._stream = sys.stderr  # before the capture of runs' output wraps it
        self._shows_counts = counts
        self._live: Live | None = None
        self._samples: deque[tuple[float, int]] = deque()
        self._told: set[object] = set()

    def say(self, text: str) -> None:
        text = printable(redact(text))
        with contextlib.suppress(OSError):  # a closed terminal must not spoil the clean stop
            if self._live:
                self._live.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                print(text, file=self._stream, flush=True)

    @contextlib.contextmanager
    def showing(self, db: sqlite3.Connection, path: Path, activities: "Activities | None") -> Iterator[None]:
        if self._shows_counts and self._stream.isatty():
            from rich.console import Console
            from rich.live import Live

            options = {"redirect_stdout": False, "redirect_stderr": False, "auto_refresh": False}
            self._live = Live(console=Console(file=self._stream), transient=True, **options)  # type: ignore[arg-type]
            self._live.start()
        ticking = asyncio.create_task(self._tick(db, path, activities))
        try:
            yield
        finally:
            ticking.cancel()
            if live := self._live:
                self._live = None
                with contextlib.suppress(OSError):
                    live.stop()

    async def _tick(self, db: sqlite3.Connection, path: Path, activities: "Activities | None") -> None:
        counted_at = -_PLAIN_SECONDS
        pause = 0.0
        while True:
            now = time.monotonic()
            if self.on_tick:
                self.on_tick()
            self._tell_waits(db, path)
            reasons = (
                Counter(reason for _, reason in activities.retrying.values()) if activities else Counter()
            )
            retries = [f"retrying {count:,}: {one_line(why, 200)}" for why, count in reasons.most_common(3)]
            is_news = not self._live and len(self._told) < 1000 and self._is_first_time(reasons)
            if is_news or now - counted_at > (pause if self._live else _PLAIN_SECONDS):
                self._show(db, retries)
                counted_at, pause = now, 30 * (time.monotonic() - now)  # counting a huge batch takes a while
            await asyncio.sleep(0.25)

    def _is_first_time(self, reasons: Counter[str]) -> bool:
        kinds = {reason[:80] for reason, _ in reasons.most_common(3)}
        is_new = not kinds <= self._told
        self._told |= kinds
        return is_new

    def _tell_waits(self, db: sqlite3.Connection, path: Path) -> None:
        kinds = ("event",) if self.on_tick else ("approval", "event")
        for kind in kinds if len(self._told) < _WAITS_TOLD else ():
            waits = decisions.waiting(db, kind)
            per_run = Counter(run_id for run_id, _ in waits)
            for run_id, wait in waits[:_WAITS_TOLD]:
                if (run_id, wait.target, wait.since) in self._told:
                    continue
                self._told.add((run_id, wait.target, wait.since))
                if kind == "event":
                    what, how = f"the event {wait.name}", command("signal", path, run_id, wait.name)
                else:
                    which = f"--call {wait.target[:8]}" if per_run[run_id] > 1 else ""
                    what = f"approval of {decisions.show(wait)}"
                    how = command("approve", path, run_id, option=which)
                self.say(f"{run_id} waits for {one_line(what, 2000)}: {how}")

    def _show(self, db: sqlite3.Connection, retries: list[str]) -> None:
        if not self._shows_counts:
            return self.say("\n".join(retries)) if retries else None
        rows = db.execute(
            "SELECT status, count(*), total(input_tokens + output_tokens), sum(cost) FROM runs GROUP BY 1"
        ).fetchall()
        counts = Counter({row[0]: row[1] for row in rows})
        total, left = counts.total(), counts["pending"] + counts["running"]
        counts["waiting"] = db.execute(
            "SELECT count(*) FROM runs WHERE waiting NOT NULL AND submitted"
        ).fetchone()[0]
        parts = [f"{total - left:,}/{total:,} done"]
        order = ("running", "waiting", "success", "failed", "timeout", "cancelled")
        parts += [f"{counts[status]:,} {status}" for status in order if counts[status]]
        if rate := self._rate(total - left):
            parts += [f"{rate:.3g} runs/s", f"{duration(left / rate)} left"]
        parts.append(f"{int(sum(row[2] for row in rows)):,} tokens")
        parts += [dollars(sum(row[3] or 0 for row in rows))] if any(row[3] for row in rows) else []
        lines = [printable(redact(line)) for line in (", ".join(parts), *retries)]
        if self._live is None:
            return self.say("\n".join(lines))
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        bar = ProgressBar(total, total - left, width=60)
        return self._live.update(Group(bar, Text(""), *map(Text, lines)), refresh=True)

    def _rate(self, done: int) -> float:
        now, samples = time.monotonic(), self._samples
        samples.append((now, done))
        while len(samples) > 2 and now - samples[1][0] > _RATE_SECONDS:
            samples.popleft()
        return (done - samples[0][1]) / (now - samples[0][0]) if len(samples) > 1 else 0.0
