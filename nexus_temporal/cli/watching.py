"""What `nexus run` shows as it happens, and the approvals that it asks for at the terminal."""

import contextlib
import json
import os
import select
import sqlite3
import sys
from typing import Any

from nexus_temporal.agents.tool_calling import FINAL_ANSWER
from nexus_temporal.errors import InputError
from nexus_temporal.journal.step import Waiting
from nexus_temporal.jsondata import NotJsonError, plain
from nexus_temporal.middleware.stream_tool_call import StreamToolCallMiddleware
from nexus_temporal.middleware.trajectory import GlobalTrajectoryMiddleware
from nexus_temporal.redaction import redact
from nexus_temporal.results import decisions
from nexus_temporal.runtime.context import RunContext
from nexus_temporal.runtime.events import EventMeta, StartEvent
from nexus_temporal.runtime.tokens import reply_message
from nexus_temporal.terminal import printable

_LONGEST_LINE = 65_536


class _Trajectory(GlobalTrajectoryMiddleware):
    """A reply's text has been streamed, so its line holds only its tool calls."""

    def _result(self, node: RunContext, output: Any) -> str:
        if node.kind != "model":
            return super()._result(node, output)
        calls = reply_message(output).get("tool_calls")
        return super()._result(node, {"choices": [{"message": {"tool_calls": calls}}]}) if calls else ""


class Screen:
    """Interleaves the trajectory's lines, streamed text and what the run prints, on stderr."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._is_mid_line = False
        self._held: list[tuple[str, bool]] | None = None  # what would push an open question up the screen
        self._unshown: dict[RunContext, str] = {}  # of replies under way; only the first is shown as it comes
        self._trajectory = _Trajectory(self)

    def bind(self, ctx: RunContext) -> None:
        self._trajectory.bind(ctx)
        ctx.emitter.on("finish", lambda *_: self.end_question(), is_blocking=False)
        ctx.emitter.on("agent.tool_calling.start", _stream_final_answer)
        ctx.emitter.on(_is_from_live_model, self._heard, match_nested=True, is_blocking=False)

    def write(self, text: str) -> None:
        self.show(text, on_new_line=True)

    def show(self, text: str, on_new_line: bool = False) -> None:
        if self._held is not None:
            self._held.append((text, on_new_line))
        elif text := "\n" * (on_new_line and self._is_mid_line) + text:
            self._is_mid_line = not text.endswith("\n")
            self._stream.write(printable(redact(text)))
            self._stream.flush()

    def ask(self, question: str) -> None:
        self.write(question)
        self._held = []

    def end_question(self, *, was_entered: bool = False) -> None:
        held, self._held = self._held, None
        self._is_mid_line &= not was_entered
        for text, on_new_line in [("", True), *(held or ())]:
            self.show(text, on_new_line)

    def _heard(self, piece: Any, meta: EventMeta) -> None:
        node = meta.node
        assert node is not None
        if meta.name in ("success", "error"):
            self.write(self._unshown.pop(node, ""))
        elif meta.name in ("new_token", "update") and piece.reset:
            self._unshown.pop(node, None)
            self.write("")
        elif meta.name in ("new_token", "update"):
            text = piece.delta if meta.name == "update" else piece.text
            self._unshown[node] = self._unshown.get(node, "") + text
            if node is next(iter(self._unshown)):
                self.show(self._unshown[node])
                self._unshown[node] = ""


def _stream_final_answer(event: StartEvent, meta: EventMeta) -> None:
    """Of a structured answer, the first text field is shown as it comes."""
    kind = event.input.get("output_type")
    if isinstance(kind, str):
        module, _, name = kind.rpartition(":")
        kind = getattr(sys.modules.get(module), name, None)
    texts = [key for key, field in getattr(kind, "model_fields", {}).items() if field.annotation is str]
    if texts and meta.node:
        StreamToolCallMiddleware(FINAL_ANSWER, texts[0]).bind(meta.node)


def _is_from_live_model(meta: EventMeta) -> bool:
    node = meta.node
    return node is not None and node.kind == "model" and not node.replaying


class Approver:
    """Asks about one waiting call at a time. Another terminal may answer first."""

    def __init__(self, db: sqlite3.Connection, run_id: str, screen: Screen) -> None:
        self._db, self._run_id, self._screen = db, run_id, screen
        self._asked: Waiting | None = None
        self._input = sys.stdin.fileno()
        self._is_closed = False

    def look(self) -> None:
        if self._asked and self._has_input():
            self._answer(self._asked, os.read(self._input, _LONGEST_LINE).decode(errors="replace"))
        waits = [wait for _, wait in decisions.waiting(self._db, "approval", self._run_id)]
        if self._asked and self._asked not in waits:
            self._asked = None
            self._screen.end_question()
        if waits and not self._asked:
            while self._has_input() and os.read(self._input, _LONGEST_LINE):
                pass  # what was typed before the question does not answer it
            self._asked = waits[0]
            self._screen.ask(f"Allow {decisions.show(waits[0])}? y, n [reason], or new arguments as JSON: ")

    def _has_input(self) -> bool:
        with contextlib.suppress(OSError):  # it is not our controlling terminal
            if os.tcgetpgrp(self._input) != os.getpgrp():
                return False  # a background job that reads is stopped
        return not self._is_closed and bool(select.select([self._input], [], [], 0)[0])

    def _answer(self, wait: Waiting, line: str) -> None:
        self._screen.end_question(was_entered=line.endswith("\n"))
        if not line:
            self._is_closed = True
            self._screen.write("The input has closed. Answer with `nexus approve` or `nexus reject`.\n")
            return
        self._asked = None
        word, _, reason = line.strip().partition(" ")
        try:
            if word.lower().rstrip(",.") in ("n", "no"):
                decisions.answer(self._db, "reject", self._run_id, wait.target, reason or None, every=False)
            elif (word.lower() in ("y", "yes") and not reason) or word.startswith("{"):
                edited = plain(json.loads(line)) if word.startswith("{") else None
                decisions.answer(self._db, "approve", self._run_id, wait.target, edited, every=False)
        except InputError as error:
            self._screen.write(f"{error}\n")
        except (NotJsonError, ValueError) as error:
            self._screen.write(f"That is not JSON ({error}).\n")
