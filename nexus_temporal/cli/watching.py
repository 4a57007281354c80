"""What `nexus run` shows as it happens, and the approvals that it asks for at the terminal."""

import asyncio
import json
import sqlite3
import sys
import threading
from typing import Any

from nexus_temporal.agents.tool_calling import FINAL_ANSWER
from nexus_temporal.errors import InputError
from nexus_temporal.middleware.stream_tool_call import StreamToolCallMiddleware
from nexus_temporal.middleware.trajectory import GlobalTrajectoryMiddleware
from nexus_temporal.redaction import redact
from nexus_temporal.results import decisions
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.events import EventMeta, StartEvent
from nexus_temporal.terminal import printable


class Screen:
    """Interleaves the trajectory's lines, streamed text and what the run prints, on stderr."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._is_mid_line = False
        self._trajectory = GlobalTrajectoryMiddleware(self)

    def bind(self, ctx: RunContext) -> None:
        self._trajectory.bind(ctx)
        ctx.emitter.on("agent.tool_calling.start", _stream_final_answer)
        ctx.emitter.on(_is_streamed, self._streamed, match_nested=True, is_blocking=False)

    def write(self, text: str) -> None:
        self.show(("\n" if self._is_mid_line else "") + text)

    def show(self, text: str) -> None:
        if text:
            self._is_mid_line = not text.endswith("\n")
            self._stream.write(printable(redact(text)))
            self._stream.flush()

    def _streamed(self, piece: Any, meta: EventMeta) -> None:
        if piece.reset:
            self.write("")
        else:
            self.show(piece.delta if meta.name == "update" else piece.text)


def _stream_final_answer(event: StartEvent, meta: EventMeta) -> None:
    """Of a structured answer, the first text field is shown as it comes."""
    kind = event.input.get("output_type")
    if isinstance(kind, str):
        module, _, name = kind.rpartition(":")
        kind = getattr(sys.modules.get(module), name, None)
    texts = [key for key, field in getattr(kind, "model_fields", {}).items() if field.annotation is str]
    if texts and meta.node:
        StreamToolCallMiddleware(FINAL_ANSWER, texts[0]).bind(meta.node)


def _is_streamed(meta: EventMeta) -> bool:
    node = meta.node
    return meta.name in ("new_token", "update") and node is not None and node.kind == "model"


class Approver:
    """Asks about one waiting call at a time. Another terminal may answer first."""

    def __init__(self, db: sqlite3.Connection, run_id: str, screen: Screen) -> None:
        self._db, self._run_id, self._screen = db, run_id, screen
        self._target: str | None = None
        self._is_reading = False

    def look(self) -> None:
        waits = [wait for _, wait in decisions.waiting(self._db, "approval", self._run_id)]
        if waits and self._target not in [wait.target for wait in waits]:
            self._target = waits[0].target
            self._screen.write(f"Allow {decisions.show(waits[0])}? y, n [reason], or new arguments as JSON: ")
        if waits and not self._is_reading:
            self._is_reading = True
            loop = asyncio.get_running_loop()
            threading.Thread(
                target=lambda: loop.call_soon_threadsafe(self._answer, sys.stdin.readline()), daemon=True
            ).start()

    def _answer(self, line: str) -> None:
        if not line:  # the input has closed, so only another terminal can answer
            return
        target, self._target, self._is_reading = self._target, None, False
        word, _, reason = line.strip().partition(" ")
        try:
            if word.lower() in ("n", "no"):
                decisions.answer(self._db, "reject", self._run_id, target, reason or None, every=False)
            elif word.lower() in ("y", "yes") or word.startswith("{"):
                edited = json.loads(line) if word.startswith("{") else None
                decisions.answer(self._db, "approve", self._run_id, target, edited, every=False)
        except (InputError, ValueError) as error:
            self._screen.write(f"{error}\n")
