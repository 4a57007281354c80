"""Fills a real results.db without running a batch."""

import json

from nexus_temporal.journal.step import STEP_VERSION, ErrorRecord, Step, Usage
from nexus_temporal.jsondata import digest, dumps_text
from nexus_temporal.results.database import open_for_writing

START = 1_800_000_000.0
JSON_COLUMNS = {"config", "output", "metadata", "depends_on", "waiting", "forked_from", "environment", "data"}


def user(text):
    return {"role": "user", "content": text}


def assistant(text=None, **calls):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": f"call-{name}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments in calls.items()
        ]
    return message


def result(name, text):
    return {"role": "tool", "tool_call_id": f"call-{name}", "content": text}


class Builder:
    def __init__(self, path):
        self.path = path
        self.db = open_for_writing(path, create=True)
        self.db.execute("PRAGMA synchronous = OFF")
        self.seq = 0

    def insert(self, table, **row):
        values = [dumps_text(v) if k in JSON_COLUMNS and v is not None else v for k, v in row.items()]
        marks = ", ".join("?" * len(row))
        self.db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", values)

    def run(self, run_id, status="success", reward=None, **columns):
        started, ended = status != "pending", status not in ("pending", "running")
        row = {
            "attempt": int(started),
            "created_at": START,
            "started_at": START if started else None,
            "finished_at": START + 2 if ended else None,
            "config_digest": "digest",
            "config": {"task": "solve", "agent": "tool_calling", "task_config": {"instance": {}}},
            "output": {"success": status == "success", "task_output": {"reward": reward}} if ended else None,
        } | columns
        self.insert("runs", run_id=run_id, status=status, reward=reward, **row)
        for number in range(1, row["attempt"] + 1):
            last = number == row["attempt"]
            self.insert(
                "attempts",
                run_id=run_id,
                attempt=number,
                status=status if last else "failed",
                error=row.get("error") if last else "KeyError: 'answer'",
                started_at=row["started_at"],
                finished_at=row["finished_at"],
            )
        return Attempt(self, run_id, row["attempt"])

    def store(self, messages, parent=""):
        for message in messages:
            key = digest(parent, message)
            self.db.execute(
                "INSERT OR IGNORE INTO messages VALUES (?, ?, ?)", (key, parent, dumps_text(message))
            )
            parent = key
        return parent


class Attempt:
    def __init__(self, builder, run_id, number):
        self.builder, self.run_id, self.number = builder, run_id, number
        self.steps = 0

    def note(self, table, **row):
        self.builder.seq += 1
        self.builder.insert(table, run_id=self.run_id, attempt=self.number, seq=self.builder.seq, **row)

    def event(self, span, name, at=0.0, **data):
        parent = span.rpartition(".")[0] or None
        self.note("trace_events", span_id=span, parent_id=parent, name=name, data=data, timestamp=START + at)

    def log(self, text):
        self.note("log_chunks", content=text, timestamp=START)

    def step(self, kind, name, span=None, replayed=False, error=None, **fields):
        self.steps += 1
        step_id = f"{self.run_id}:{self.number}:{self.steps}"
        span = span or f"1.1.{self.steps}"
        began = START + self.steps / 10 - 3600 * replayed
        status = fields.pop("status", "raised" if error else "returned")
        own = {"run_id": self.run_id, "attempt": self.number - replayed, "kind": kind, "name": name}
        step = Step(
            version=STEP_VERSION,
            id=step_id,
            key=step_id,
            span=span,
            status=status,
            error=error and ErrorRecord("builtins:RuntimeError", error),
            started=began,
            duration=0.1,
            finished=began + 0.1,
            **own,
            **fields,
        )
        unused = {"effects": "none", "cached": 0, "input_tokens": 0, "output_tokens": 0, "duration": 0.1}
        self.builder.insert(
            "steps", id=step_id, status=status, started_at=began, body=dumps_text(step), **own, **unused
        )
        self.note("journal", step_id=step_id, span_id=span, replayed=replayed)
        return step

    def model(self, messages, reply, after="", choice=None, completion=None, **fields):
        """`messages` follow the stored transcript `after`."""
        request = self.builder.store([{"model": "m"}])
        prompt = {"request": request, "messages": self.builder.store(messages, after)}
        output = reply and {
            "model": "m",
            "choices": [{"message": reply, **(choice or {})}],
            **(completion or {}),
        }
        return self.step("model", "default", input=prompt, output=output, usage=Usage(10, 5, 0.01), **fields)

    def solve(self, question="What is 6 * 7?", answer="It is 42.", **fields):
        """A model call, a tool call and another model call, with their trace."""
        call = assistant(calculate=json.dumps({"expression": "6 * 7"}))
        self.event("1", "task.solve.start", input={"question": question})
        self.event("1.1", "agent.tool_calling.start")
        for index, name in enumerate(("model.default", "tool.calculate", "model.default"), 1):
            self.event(f"1.1.{index}", f"{name}.start", at=index / 10)
            self.event(f"1.1.{index}", f"{name}.success", at=index / 10 + 0.1)
        self.event("1.1", "agent.tool_calling.success", at=0.4, output=answer)
        self.event("1", "task.solve.success", at=0.5)
        self.model([user(question)], call, **fields)
        self.step("tool", "calculate", input={"expression": "6 * 7"}, output="42", **fields)
        self.model([user(question), call, result("calculate", "42")], assistant(answer))
        return self
