import io
import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from nexus_temporal import redaction
from nexus_temporal.agents.tool_calling import tool_calling
from nexus_temporal.config.models import RunInput
from nexus_temporal.errors import InputError, ToolRejectedError
from nexus_temporal.middleware.configured import attach, check, processor, register_middleware
from nexus_temporal.middleware.processors import OpenTelemetryProcessor, TranscriptProcessor
from nexus_temporal.middleware.spans import Processors, SpanProcessor
from nexus_temporal.middleware.trajectory import GlobalTrajectoryMiddleware
from tests.runtime.support import ScriptedExecutor, ask, failure, job, node, reply, shout, using


@processor
class CountSpans(SpanProcessor):
    def __init__(self, start: int = 0):
        self.count = start

    def on_end(self, span):
        self.count += 1

    def result(self):
        return self.count


@register_middleware
def stub_shout(ctx, answer: str):
    ctx.emitter.on("tool.shout.start", lambda event, _: setattr(event, "output", answer))


async def test_a_config_names_users_own_and_built_in_ones(capsys):
    config = RunInput(
        task="job",
        processors={"CountSpans": {"start": 10}, "usage": {}, "transcript": {}, "opentelemetry": {}},
        middleware={"stub_shout": {"answer": "stub"}, "trajectory": {"included": ["tool"]}},
    )
    for _ in range(2):
        results = attach(run := job(), config)
        assert await run == "stub"
        assert list(results()) == ["CountSpans", "usage", "transcript"]
        assert (results()["CountSpans"], results()["usage"]["tool_calls"]) == (14, 1)
        assert capsys.readouterr().out == '--> tool shout: {"text": "hi"}\n<-- tool shout: "stub"\n'


@pytest.mark.parametrize("name", ["shout", "tests.runtime.support:shout"])
async def test_a_config_asks_for_approval(name):
    attach(run := job(), RunInput(task="job", middleware={"approval": {"tools": [name], "timeout": 9}}))
    with using(ScriptedExecutor(decisions=[None])) as executor, pytest.raises(ToolRejectedError):
        await run
    assert executor.waits == [("approval", "shout", {"text": "hi"}, 9)]


@pytest.mark.parametrize(
    ("key", "name", "arguments", "message"),
    [
        ("processors", "usgae", {}, "processors.usgae: .*Did you mean 'usage'"),
        ("processors", "usage", {"x": 1}, "unknown argument 'x'"),
        ("middleware", "approval", {}, "middleware.approval: missing .*'tools'"),
        ("middleware", "approval", {"tool": ["shout"]}, "Did you mean 'tools'"),
        ("middleware", "approval", {"tools": ["shuot"]}, "Did you mean 'shout'"),
        ("middleware", "approval", {"tools": "shout"}, "tools: .*valid list"),
        ("middleware", "approval", {"tools": [], "timeout": "1h"}, "timeout: .*not '1h'"),
        ("middleware", "approval", {"tools": [], "timeout": -1}, "number of seconds"),
        ("middleware", "trajectory", {"excluded": ["tools"]}, "excluded: .*'tool'"),
        ("middleware", "stub_shout", {}, "missing .*'answer'"),
    ],
)
def test_a_bad_config_is_refused_with_its_place(key, name, arguments, message):
    with pytest.raises(InputError, match=message):
        check(RunInput(task="job", **{key: {name: arguments}}))


def test_an_async_processor_is_refused():
    class Async:
        async def on_end(self, span): ...

    with pytest.raises(InputError, match="all sync"):
        Processors(mine=Async())


async def test_the_trajectory_goes_to_a_logger_without_any_part_of_a_secret(caplog, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", [])
    redaction.remember_secret(secret := "sk-QQQQQQQQQQQQQQQQ1")
    caplog.set_level(logging.INFO)
    await shout(secret).middleware(GlobalTrajectoryMiddleware(logging.getLogger("mine"), max_length=18))
    assert caplog.messages[0] == '--> tool shout: {"text": "[REDACTE...'


@pytest.mark.parametrize("replaying", [False, True])
async def test_spans_go_to_opentelemetry_as_a_tree(replaying):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    async def body(ctx):
        await ask()
        executor.replaying = replaying
        raise KeyError("k")

    with using(ScriptedExecutor(replies=[reply("a")])) as executor:
        await failure(node(body).middleware(Processors(otel=OpenTelemetryProcessor(provider))))
    spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == ([] if replaying else ["agent.node", "model.default"])
    if spans:
        top, model = spans
        assert model.parent.span_id == top.context.span_id
        assert top.start_time <= model.start_time <= model.end_time <= top.end_time
        assert top.status.description == "KeyError: 'k'"
        assert (model.attributes["gen_ai.usage.input_tokens"], model.attributes["nexus.run_id"]) == (
            10,
            "run",
        )


async def test_the_built_in_agent_is_logged_and_transcribed_and_a_watcher_cannot_edit_its_replies():
    def meddle(event, _):
        event.output["choices"][0]["message"]["content"] = "changed"

    log, processors = io.StringIO(), Processors(transcript=TranscriptProcessor())
    input = {"user_prompt": "go", "tools": [shout]}
    run = tool_calling(**input).middleware(GlobalTrajectoryMiddleware(log), processors)
    with using(ScriptedExecutor(replies=[reply(None, ("shout", '{"text": "a"}')), reply("bye")])):
        result = await run.on("model.default.success", meddle, is_blocking=False)
    assert result.output == "bye"
    assert log.getvalue().splitlines()[-2:] == ['  <-- model default: "bye"', '<-- agent tool_calling: "bye"']
    [conversation] = processors.results()["transcript"]
    assert [message["role"] for message in conversation["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
