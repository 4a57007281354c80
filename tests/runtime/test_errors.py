import asyncio
import dataclasses
import json
import subprocess
import sys
import urllib.error

import httpx2
import msgspec
import openai
import pydantic
import pytest

from nexus_temporal import jsondata, redaction
from nexus_temporal.errors import AbortError, EndpointError, FrameworkError, LimitError
from nexus_temporal.journal.step import ErrorRecord
from nexus_temporal.runtime.error_records import MAX_EXPLANATION, explain, explain_record, record, revive
from tests.runtime.support import OutOfStock, order_item


def trip(error):
    return revive(msgspec.json.decode(jsondata.dumps(record(error)), type=ErrorRecord))


def caught(function, *arguments):
    with pytest.raises(Exception) as info:
        function(*arguments)
    return info.value


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


class Mixed(EndpointError, OSError):
    pass


ERRORS = [
    caught(order_item.function, "tea"),
    caught(open, "/no/such/file"),
    caught(b"\xff".decode),
    caught(json.loads, "{"),
    caught(compile, "a b", "f", "exec"),
    caught(pydantic.TypeAdapter(int).validate_python, "x"),
    KeyError(("a", 1)),
    ValueError(),
    ValueError(object(), float("nan"), 2**70),
    ValueError("half \ud83d a character"),
    ValueError("x" * 5_000_000),
    subprocess.CalledProcessError(2, ["ls"], b"out"),
    urllib.error.URLError(OSError(1, "no")),
    openai.APITimeoutError(httpx2.Request("GET", "http://localhost")),
    Frozen(3),
    Unprintable(),
    Mixed("both"),
    LimitError("too much", context={"limit": "max_cost"}),
    ExceptionGroup("several", [KeyError("a"), ExceptionGroup("inner", [LimitError("b")])]),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_an_error_survives_the_trip(error):
    for revived in (trip(error), trip(trip(error)), trip(FrameworkError.ensure(error))):
        assert isinstance(revived, type(error))
        assert explain(revived, where=True) == explain(error, where=True)
        assert FrameworkError.is_fatal(revived) == FrameworkError.is_fatal(error)
        assert FrameworkError.is_retryable(revived) == FrameworkError.is_retryable(error)
        if not isinstance(error, Unprintable):
            assert str(revived)[:4] == str(error)[:4]
    assert len(jsondata.dumps(record(error))) < 100_000


def test_fields_flags_and_causes_survive():
    error = EndpointError("down", is_retryable=False, context={"status": 503, "socket": object()})
    error.__cause__ = ERRORS[0]
    revived = trip(error)
    assert (revived.retryable, revived.fatal, revived.context) == (False, False, {"status": 503})
    assert isinstance(revived.__cause__, OutOfStock) and revived.__cause__.left == 2
    assert (trip(ERRORS[1]).errno, trip(ERRORS[1]).filename) == (2, "/no/such/file")


@pytest.mark.parametrize("name", ["this:Missing", "os:system", "builtins:dict", "builtins:SystemExit"])
def test_only_loaded_exception_types_are_revived(name):
    revived = revive(ErrorRecord(name, "text", fatal=True))
    assert type(revived) is FrameworkError and revived.fatal
    assert revived.explain() == f"{name.partition(':')[2]}: text"
    assert "this" not in sys.modules


def test_flags_answer_for_any_exception():
    errors = [KeyError(), FrameworkError(is_fatal=True), FrameworkError(is_retryable=False), ERRORS[-1]]
    flags = [(FrameworkError.is_fatal(error), FrameworkError.is_retryable(error)) for error in errors]
    assert flags == [(False, True), (True, False), (False, False), (True, False)]


def test_ensure_keeps_the_type_and_text():
    assert FrameworkError.ensure(KeyError("k")).explain() == "KeyError: 'k'"
    assert FrameworkError.ensure(error := LimitError()) is error
    assert isinstance(FrameworkError.ensure(asyncio.CancelledError()), AbortError)


def test_frames_are_the_users_own_and_appear_only_on_request():
    error = caught(asyncio.run, order_item("tea"))
    files = [frame.partition(":")[0].rpartition("/")[2] for frame in record(error).where]
    assert files == ["test_errors.py", "support.py"]
    assert "in order_item: raise OutOfStock(" in explain_record(record(error), where=True)
    assert ".py" not in explain_record(record(error))


def test_cycles_and_long_chains_end_and_keep_the_root_cause():
    first, second = ValueError("a"), ValueError("b")
    first.__cause__, second.__cause__ = second, first
    assert explain(first) == "ValueError: a\n  caused by ValueError: b"
    error = KeyError("root")
    for _ in range(3000):
        error, cause = ValueError("y" * 3000), error
        error.__cause__ = cause
    text = explain(error)
    assert len(text) <= MAX_EXPLANATION and text.endswith("caused by KeyError: 'root'")
    assert explain(trip(error)) == text


def test_no_part_of_a_secret_is_kept(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", [])
    redaction.remember_secret(secret := "sk-QQQQQQQQQQQQQQQQ1")
    error = FrameworkError(f"{secret} " * 5000, context={"key": [secret]})
    assert "Q" not in error.explain() + repr(record(error))
