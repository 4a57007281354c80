"""A user's script that calls the Python API, and prints what it saw."""

import asyncio
import json
import sys
from pathlib import Path

from nexus_temporal import BatchItem, Client, InputError, run, run_batch

connection, seen = json.loads(sys.argv[1]), {}


def item(run_id, *calls, after=(), task="job"):
    config = {"imports": ["jobs"], "task": task, "task_config": {"instance": {"calls": calls}}}
    return BatchItem(run_id=run_id, config=config, depends_on=list(after))


async def main():
    seen["run"] = (await run(item("one").config, **connection)).task_output
    items = [
        item("early"),
        item("pay", ["pay", {"cents": 900}], after=["early"]),
        item("last", after=["pay"]),
    ]
    sender = item("sender", ["send", {"ledger": "sent"}], ["need", {"file": "late"}])
    async with Client.connect(db="trainer.db", **connection) as client:
        handle = await client.submit(items)
        first = await anext(handle.as_completed())
        seen["first"] = first.run_id
        try:
            await client.submit([item("typo", task="jbo")])
        except InputError as error:
            seen["refused"] = str(error)
        seen["beside"] = list(await (await client.submit([item("quick"), sender])).wait())[:1]
        stuck = await client.submit([item("stuck", ["hold", {"gate": "never"}])])
        dependent = await client.submit([item("dependent", after=["early"])])
        await stuck.cancel()
        seen["cancelled"] = [(done.run_id, done.status) async for done in stuck.as_completed()]
        seen["dependent"] = (await dependent.wait())["dependent"].task_output["value"]
        while not handle.waiting():
            await asyncio.sleep(0.05)
        seen["waiting"] = handle.waiting()
    async with Client.connect(db="trainer.db") as client:
        handle = await client.submit(items)
        while not handle.waiting():
            await asyncio.sleep(0.05)
        await handle.approve("pay", {"cents": 9})
        rest = [done async for done in handle.as_completed(first.cursor)]
        seen["rest"], seen["paid"] = [done.run_id for done in rest], rest[0].output.task_output["results"]
        failed = await anext((await client.submit([sender])).as_completed())
        Path("late").touch()
        retried = await client.submit([sender])
        seen["retried"] = [done.status async for done in retried.as_completed(failed.cursor)]
        await (await client.submit([item("abandoned", ["hold", {"gate": "never"}])])).cancel()
        seen["after_cancel"] = (await (await client.submit([item("next")])).wait())["next"].success
    outputs = await run_batch([sender], db="trainer.db")
    seen["resumed"] = {run_id: output.success for run_id, output in outputs.items()}
    seen["sent"] = Path("sent").read_text()


asyncio.run(main())
print(json.dumps(seen))
