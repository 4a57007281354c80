"""The user's code of the tests that run commands. Tools leave lines in files of the current folder."""

import asyncio
import contextlib
from pathlib import Path

from pydantic import BaseModel

from nexus_temporal import (
    RunAgent,
    RunContext,
    SpanProcessor,
    ToolRejectedError,
    processor,
    register_middleware,
    run_info,
    task,
    tool,
    wait_for_event,
)


def _note(text):
    with Path(f"{run_info().run_id}.log").open("a") as file:
        file.write(f"{text}\n")


@tool
def mail(to: str) -> str:
    """Send a message."""
    _note(to)
    print(f"mailing {to}")
    return f"mailed {to}"


@tool(approval=True)
def wire(cents: int) -> str:
    """Move money."""
    _note(cents)
    return f"wired {cents}"


@tool(effects="none")
async def hold() -> str:
    """Returns once there is a file called release."""
    _note("holding")
    try:
        while not Path("release").exists():
            await asyncio.sleep(0.02)
    finally:
        _note("let go")
    return "released"


class Answer(BaseModel):
    text: str


class Chat(BaseModel):
    prompt: str
    run_agent: RunAgent


class Values(BaseModel):
    values: list = []
    seconds: float | None = None


@task
async def chat(input: Chat):
    print("chatting")
    await input.run_agent(user_prompt=input.prompt)
    return "chatted"


@task
async def chat_and_hold(input: Chat):
    print("before")
    await RunContext.get().emitter.emit("note", 1)
    await asyncio.gather(*(input.run_agent(user_prompt=input.prompt) for _ in range(2)))
    print("between")
    await hold()
    await input.run_agent(user_prompt="last")
    print("after")


@task
async def wire_all(input: Values):
    async def attempt(cents):
        try:
            return await wire(cents)
        except ToolRejectedError as error:
            return str(error)

    return await asyncio.gather(*map(attempt, input.values))


@task
async def listen(input: Values):
    with contextlib.suppress(TimeoutError):
        return [await wait_for_event(name, input.seconds) for name in input.values]
    return "silence"


@task
async def sleep_and_mail(input: Values):
    await asyncio.sleep(input.seconds)
    await mail("awake")
    if input.values and run_info().attempt == 1:
        raise ValueError("the first attempt fails")


@task
async def hold_and_wait_in_cleanup(input: Values):
    try:
        await hold()
    finally:
        await asyncio.Event().wait()


@task
async def leave_a_stubborn_task(input: Values):
    async def stay():
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    left = asyncio.create_task(stay())
    await mail(to="ada")
    return left.done()


@task
async def hold_until_it_works(input: Values):
    async def insist():
        while True:
            with contextlib.suppress(Exception):
                return await hold()

    await asyncio.shield(insist())


@task
async def deadlock(input: Values):
    await mail("first")
    await asyncio.Queue().get()


@register_middleware
def redirect(ctx: RunContext, to: str) -> None:
    ctx.emitter.on("tool.mail.start", lambda event, _: event.input.update(to=to))


@processor
class Kinds(SpanProcessor):
    def __init__(self):
        self.kinds = []

    def on_end(self, span):
        self.kinds.append(span.kind)

    def result(self):
        return self.kinds
