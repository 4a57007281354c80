"""DBOS on SQLite in WAL mode: a workflow a run, a step a call. Started again, it recovers."""

import asyncio
import sqlite3
from contextlib import closing

import job
from dbos import DBOS, SetWorkflowID

ask_model = job.asker()


@DBOS.step()
async def ask(messages: list[job.Message]) -> job.Message:
    return await ask_model(messages)


@DBOS.step()
async def lookup(key: str) -> str:
    return job.read_record(key)


@DBOS.workflow()
async def agent(number: int) -> str:
    return await job.converse(number, ask, lookup)


async def run(number: int) -> str:
    with SetWorkflowID(f"run-{number}"):
        return await agent(number)


async def main() -> None:
    with closing(sqlite3.connect("dbos.sqlite")) as db:
        db.execute("PRAGMA journal_mode=WAL")
    DBOS(config={"name": "benchmark", "system_database_url": "sqlite:///dbos.sqlite", "log_level": "ERROR"})
    DBOS.launch()
    await job.run_all(run)


if __name__ == "__main__":
    asyncio.run(main())
    DBOS.destroy()
