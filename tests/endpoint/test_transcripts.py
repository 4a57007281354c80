"""A worker rebuilds each call's messages from what is new in it, whichever earlier calls it has served."""

import json
import random

import pytest

from nexus_temporal.activity.model import _Memory
from nexus_temporal.journal.transcript import Transcripts


@pytest.mark.parametrize("seed", range(5))
async def test_extended_repeated_and_branched_conversations_are_rebuilt_exactly(seed):
    chance, transcripts, workers, conversations = (
        random.Random(seed),
        Transcripts(),
        [_Memory(), _Memory()],
        [[]],
    )

    async def fetch(tip, count):
        return transcripts.page(tip, count)

    for number in range(200):
        earlier = chance.choice([conversations[-1], chance.choice(conversations)])
        added = [{"role": "user", "content": f'{number}.{n} ],"é'} for n in range(chance.randrange(3))]
        conversations.append(messages := earlier[: chance.choice([None, None, -1])] + added)
        thread, delta = transcripts.follow(messages)
        worker = chance.choice(workers)
        worker.learn(delta)
        assert json.loads(bytes(await worker.messages(thread.tip, fetch))) == messages
        transcripts.keep(thread, str(number))
