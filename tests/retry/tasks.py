"""The user's module in these tests. They copy it into a project, and edit its constants there."""

import asyncio
import contextlib
import random
import time
from pathlib import Path

from pydantic import BaseModel
from temporalio import workflow

from nexus_temporal import RunAgent, idempotency_key, openai_client, run_info, sandbox, task, tool

FIXED = False
WEIGHT = 1
AWKWARD = "a\ud800b\x00c"


def witness(name, detail=""):
    with open("calls.log", "a") as log:
        log.write(f"{run_info().run_id} {name} {detail}\n")


async def while_held():
    while Path("hold").exists():
        await asyncio.sleep(0.02)


@tool
def send(text: str) -> str:
    """Send a message."""
    witness("send", text)
    return f"sent {text} at {time.time_ns()}"


@tool
async def send_after(text: str, seconds: float) -> str:
    """Send a message later."""
    await asyncio.sleep(seconds)
    witness("send_after", text)
    return text.upper()


@tool
async def send_held() -> str:
    """Send a message, and return when the test lets it."""
    witness("send_held")
    await while_held()
    return "sent"


@tool(timeout=0.3)
async def send_late() -> str:
    """Like send_held, with little time."""
    witness("send_late")
    await while_held()
    return "sent"


@tool
def send_failing() -> str:
    """Raise after sending."""
    witness("send_failing")
    if not FIXED:
        raise ConnectionError("no receipt")
    return "sent"


@tool(effects="idempotent")
async def charge(cents: int) -> str:
    """Charge a card."""
    witness("charge", idempotency_key())
    await while_held()
    return "charged"


@tool(effects="none")
async def look(word: str) -> str:
    """Look a word up."""
    witness("look", word)
    return word.upper()


@tool(effects="none")
def edited() -> str:
    """Its source is edited."""
    witness("edited")
    return "first version"


@tool(effects="none")
async def held() -> None:
    """Return when the test lets it."""
    witness("held")
    await while_held()


@tool(effects="none", local=True)
def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@tool(effects="none")
def huge() -> str:
    """Return 200 MB."""
    return "x" * 200_000_000


@tool(effects="none", timeout=0.3, retries=0)
def endless() -> str:
    """Never return."""
    time.sleep(3600)


@tool(effects="none", retries=0)
def broken() -> str:
    """Raise."""
    raise OSError(f"broken {AWKWARD}")


@tool(effects="none")
def awkward() -> dict:
    """Return what JSON and SQLite dislike."""
    print(AWKWARD)
    return {AWKWARD: AWKWARD, "nan": float("nan"), "inf": float("inf"), "big": 2**70}


TOOLS = {"send_held": send_held, "send_late": send_late, "send_failing": send_failing}


class Input(BaseModel):
    run_agent: RunAgent
    instance: dict | None = None
    prompt: str = ""
    count: int = 0
    seconds: float | None = None


def graded(**output):
    if not FIXED:
        raise ValueError("the grader is broken")
    return {"reward": WEIGHT, **output}


async def ask(prompt):
    reply = await openai_client("default").chat.completions.create(
        messages=[{"role": "user", "content": prompt}]
    )
    return reply.choices[0].message.content


@task
async def solve(input: Input) -> dict:
    return graded(answer=(await input.run_agent(user_prompt=input.prompt)).output)


@task
async def chat(input: Input) -> dict:
    answer = await input.run_agent(user_prompt=input.prompt)
    return {"reward": 1, "answer": answer.output, "stop_reason": answer.stop_reason}


@task
async def forgiving(input: Input) -> dict:
    try:
        async with asyncio.timeout(input.seconds):
            await input.run_agent(user_prompt=input.prompt)
    except BaseException:
        return {"reward": 0}
    return {"reward": 1}


@task
async def reprompted(input: Input) -> dict:
    first = await ask("first")
    second = await ask("second, reworded" if FIXED else "second")
    receipt = await send(text="hello")
    return graded(replies=[first, second, await ask("third")], receipt=receipt)


@task
async def parallel(input: Input) -> dict:
    calls = [("slow", 0.6), ("middle", 0.3), ("quick", 0)]
    calls = sorted(calls) if FIXED else calls
    results = await asyncio.gather(*(send_after(text=text, seconds=seconds) for text, seconds in calls))
    return graded(results={text: result for (text, _), result in zip(calls, results, strict=True)})


@task
async def moved(input: Input) -> dict:
    if FIXED:
        await look(word="new")
    return graded(receipts=[await send(text="same") for _ in range(3 if FIXED else 2)])


@task
async def sources(input: Input) -> dict:
    return graded(results=[await look(word="kept"), await edited()])


@task
async def charging(input: Input) -> dict:
    return {"results": [await charge(cents=5), await charge(cents=5)]}


@task
async def drawing(input: Input) -> dict:
    await send(text=f"{random.random()}")
    await send(text=f"{time.time()}")
    return graded()


@task
async def impatient(input: Input) -> dict:
    try:
        async with asyncio.timeout(input.seconds):
            reply = await ask("quick" if FIXED and input.count else "slow")
    except TimeoutError:
        reply = None
    return graded(reply=reply)


@task
async def hopeless(input: Input) -> dict:
    await ask("first")
    raise ValueError("always")


@task
async def sending(input: Input) -> dict:
    return {"result": await TOOLS[input.prompt]()}


@task
async def shrugging(input: Input) -> dict:
    try:
        async with asyncio.timeout(input.seconds):
            return {"result": await TOOLS[input.prompt]()}
    except BaseException:
        return {"result": "caught"}


@task
async def interrupted(input: Input) -> dict:
    receipt = await send(text="before")
    replies = [await ask("first")]
    if FIXED:
        replies.append(await look(word="inserted"))
    await held()
    return {"receipt": receipt, "replies": replies}


@task
async def spending(input: Input) -> dict:
    await ask("first")
    await held()
    return {"reply": await ask("second")}


@task
async def sleeping(input: Input) -> dict:
    await asyncio.sleep(input.seconds)
    return {}


@task
async def napping(input: Input) -> dict:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(input.seconds):
            await asyncio.sleep(3600)
    return {"timed_out": True}


@task
async def breaking(input: Input) -> dict:
    return await {"broken": broken, "endless": endless, "huge": huge}[input.prompt]()


@task
async def unprintable(input: Input) -> dict:
    print(AWKWARD)
    answer = await input.run_agent(user_prompt="awkward", system_prompt=AWKWARD)
    if input.count:
        raise ValueError(AWKWARD)
    return {"reward": float("nan"), AWKWARD: [answer.output, await awkward()]}


@task
async def counting(input: Input) -> dict:
    receipt, total = await send(text="first"), 0
    for number in range(input.count):
        total = await add(a=total, b=number)
    print("continued" if workflow.info().continued_run_id else "in one workflow")
    return graded(total=total, receipt=receipt, reply=await ask("last"))


@task
async def branching(input: Input) -> dict:
    async def branch(name):
        for number in range(input.count):
            await ask(await look(word=f"{name}{number}"))
            if number % 100 == 3:
                await asyncio.sleep(0.2)

    async with asyncio.timeout(3600):
        await asyncio.gather(*map(branch, "abcd"))
    return {"continued": bool(workflow.info().continued_run_id)}


@task
async def appending(input: Input) -> dict:
    for number in range(input.count):
        label = input.prompt + await ask(f"line {number}")
        await sandbox().exec(f"echo {label} >> lines; sleep 0.05")
    result = await sandbox().exec("cat ./lines" if FIXED else "cat lines")
    return graded(lines=result.stdout.split())
