"""What the scenarios share.

A scenario also runs as the task of a workflow that replays at every step. So it keeps no state outside
itself, does no I/O, and takes node ids only relative to one another.
"""

import asyncio
import contextlib

from nexus_temporal.agents.client import openai_client
from nexus_temporal.agents.tool import tool
from nexus_temporal.config.models import RunInput
from nexus_temporal.journal.step import Usage
from nexus_temporal.runtime.executor import ModelReply, RunInfo, current_executor
from nexus_temporal.runtime.run import enter, runnable_entry

SCENARIOS = {}


def scenario(function):
    assert SCENARIOS.setdefault(function.__name__, function) is function
    return function


@tool(effects="none")
def shout(text: str) -> str:
    """Say it louder."""
    return text.upper()


class OutOfStock(Exception):
    def __init__(self, item, *, left):
        super().__init__(f"only {left} of {item}")
        self.left = left


@tool(effects="none")
def order_item(item: str) -> str:
    """Always fails."""
    raise OutOfStock(item, left=2) from KeyError(item)


@tool(effects="none", approval=True)
def launch(target: str) -> str:
    """Always needs approval."""
    return f"launched at {target}"


@runnable_entry
async def helper(text):
    return await shout(text)


@runnable_entry
async def manager(text):
    return await helper(text)


@runnable_entry(kind="task")
async def job(text="hi"):
    return await manager(text)


def node(body, name="node", kind="agent", **options):
    """A Run of `body(ctx)`."""
    return enter(kind, name, {}, lambda ctx, _: body(ctx), **options)


async def nothing(ctx):
    return None


async def forever(ctx=None):
    await asyncio.Event().wait()


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


def raiser(error):
    def fail(*_):
        raise error

    return fail


def heard(run, matcher="*.*", **options):
    """The list that the paths of matching events are added to."""
    paths = []
    run.on(matcher, lambda _, meta: paths.append(meta.path), **options)
    return paths


async def failure(awaitable):
    try:
        await awaitable
    except BaseException as error:
        if isinstance(error, Exception) or getattr(awaitable, "cancelled", bool)():
            return error
        raise
    raise AssertionError("it did not fail")


class ScriptedExecutor:
    """Plays the parts of the model and of the people."""

    info = RunInfo("batch", "run", 1, 1)
    config = RunInput(task="job", openai_clients={"default": {"model": "m"}})
    replaying = False

    def __init__(self, *, replies=(), tokens=(), decisions=()):
        self.replies, self.tokens, self.decisions = list(replies), tokens, list(decisions)
        self.calls, self.waits, self.failures, self.streamed = [], [], [], []

    async def call_tool(self, spec, arguments):
        self.calls.append((spec.name, arguments))
        return "done"

    async def call_model(self, client, request, messages, on_token):
        self.calls.append((client, list(messages)))
        self.streamed.append(on_token is not None)
        for token in self.tokens if on_token else ():
            on_token(token)
        return ModelReply(self.replies.pop(0), Usage(10, 5, 0.25), 1.5)

    async def wait(self, kind, name, arguments, timeout):
        self.waits.append((kind, name, arguments, timeout))
        return self.decisions.pop(0)

    def fail(self, error):
        self.failures.append(error)


@contextlib.contextmanager
def using(executor):
    token = current_executor.set(executor)
    yield executor
    current_executor.reset(token)


def reply(content=None, *calls):
    """A completion. Each call is a tool's name and the text of its arguments."""
    message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {"id": f"c{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for index, (name, arguments) in enumerate(calls)
        ]
    return {"id": "r", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def user(text):
    return {"role": "user", "content": text}


def ask(*messages):
    return openai_client().chat.completions.create(messages=list(messages) or [user("hi")])
