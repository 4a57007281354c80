"""An executor that records its calls and takes the model's replies from a list."""

import copy
import inspect
import json

from nexus_temporal.agents.task import start_task
from nexus_temporal.agents.tool import by_reference
from nexus_temporal.config.models import RunInput
from nexus_temporal.journal.step import Usage
from nexus_temporal.jsondata import plain
from nexus_temporal.runtime.executor import ModelReply, RunInfo, ToolScope, current_executor, current_tool


def say(content=None, *calls, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields} | (
        {"tool_calls": list(calls)} if calls else {}
    )
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


def call(name, arguments="{}", id=None, **fields):
    text = json.dumps(arguments) if isinstance(arguments, dict) else arguments
    return {"id": id, "function": {"name": name, "arguments": text}, **fields}


class Recorder:
    info = RunInfo("batch", "run", 1, 0)
    replaying = False

    def __init__(self, *replies, decision=None, **config):
        self.replies = list(replies)
        self.decision = decision
        self.config = RunInput(**{"task": "none", "openai_clients": {"default": {"model": "m"}}, **config})
        self.tool_calls, self.requests, self.asked = [], [], []

    def __enter__(self):
        self._token = current_executor.set(self)
        return self

    def __exit__(self, *_):
        current_executor.reset(self._token)

    async def run(self, upstream=None):
        with self:
            self.started = start_task(self.config, upstream or {})
            return await self.started.run

    async def call_tool(self, tool, arguments):
        self.tool_calls.append((tool.name, arguments))
        executor, scope = current_executor.set(None), current_tool.set(ToolScope(self.info, "key"))
        try:
            result = by_reference(tool.reference).bind(json.loads(json.dumps(arguments)))()
            return plain(await result if inspect.isawaitable(result) else result)
        finally:
            current_executor.reset(executor)
            current_tool.reset(scope)

    async def call_model(self, client, request, messages, on_token):
        self.messages = messages
        self.requests.append({**request, "messages": copy.deepcopy(messages)})
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return ModelReply(reply, Usage(10, 2, 0.5), 0.0)

    async def wait(self, kind, name, arguments, timeout):
        self.asked.append(arguments)
        return self.decision

    def fail(self, error):
        raise error
