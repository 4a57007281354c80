"""The floor: the openai client under a semaphore, with nothing recorded."""

import asyncio

import job


async def lookup(key: str) -> str:
    return job.read_record(key)


if __name__ == "__main__":
    ask = job.asker()
    asyncio.run(job.run_all(lambda number: job.converse(number, ask, lookup)))
