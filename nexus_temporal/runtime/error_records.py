"""Exceptions as data, so that they cross from an activity or the journal as themselves, and as text."""

import asyncio
import contextlib
import linecache
import os
import sys
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, cast

import msgspec

from nexus_temporal import jsondata
from nexus_temporal.errors import ORIGIN, AbortError, FrameworkError
from nexus_temporal.journal.step import ErrorRecord
from nexus_temporal.redaction import redact

MAX_KEPT = 20_000  # characters of one message or field in a record
MAX_SHOWN = 4_000  # characters of one message in an explanation
MAX_EXPLANATION = 16_000
MAX_ERRORS = 24  # causes and members of groups in one record
MAX_FRAMES = 20

_WRAPPED = "__nexus_wrapped__"
_MEMBERS = "__exceptions__"
_BUILT_IN_FIELDS = ("errno", "strerror", "filename", "code")  # these are not in an exception's __dict__
# Raised again as themselves, these would stop the worker or be read as control flow.
_CONTROL_FLOW = (SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration, asyncio.CancelledError)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(traceback.__file__) + os.sep


def user_frames(frames: Iterable[traceback.FrameSummary | tuple[FrameType, int]]) -> list[str]:
    """The user's own frames, in the order given, from `traceback.extract_*` or `traceback.walk_*`."""
    places = [
        (frame.filename, frame.lineno or 0, frame.name)
        if isinstance(frame, traceback.FrameSummary)
        else (frame[0].f_code.co_filename, frame[1] or 0, frame[0].f_code.co_name)
        for frame in frames
    ]
    own = [place for place in places if _is_users(place[0])]
    if len(own) > MAX_FRAMES:
        del own[MAX_FRAMES // 2 : -MAX_FRAMES // 2]
    return [
        _clean(f"{file}:{line} in {name}: {linecache.getline(file, line).strip()}".removesuffix(": "), 500)
        for file, line, name in own
    ]


def _is_users(file: str) -> bool:
    if file.startswith((_PACKAGE, "<frozen ")) or "-packages/temporalio/" in file:
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "-packages/" in file


def record(error: BaseException, *, where: bool = True) -> ErrorRecord:
    """`where=False` leaves out the frames, and so reads no source file."""
    return _record(error, where, [])


def _record(error: BaseException, where: bool, seen: list[int]) -> ErrorRecord:
    frames = user_frames(traceback.walk_tb(error.__traceback__)) if where else []
    subject: BaseException = vars(error).get(_WRAPPED, error)
    if subject is not error and where:
        frames += user_frames(traceback.walk_tb(subject.__traceback__))
    seen.append(id(subject))
    origin = vars(subject).get(ORIGIN)
    result = ErrorRecord(
        type=origin.type if origin else f"{type(subject).__module__}:{type(subject).__qualname__}",
        message=origin.message if origin else _message(subject),
        fatal=FrameworkError.is_fatal(error),
        retryable=FrameworkError.is_retryable(error),
        context=_storable(error.context) if isinstance(error, FrameworkError) else {},
        attributes={**(origin.attributes if origin else {}), **_attributes(subject)},
        where=frames + origin.where if origin and where else frames,
    )
    if isinstance(subject, BaseExceptionGroup):
        result.attributes[_MEMBERS] = [
            msgspec.to_builtins(_record(member, where, seen))
            for index, member in enumerate(subject.exceptions)
            if len(seen) < MAX_ERRORS or (index == 0 and len(seen) < 2 * MAX_ERRORS)
        ]
    cause = _cause(subject)
    if cause is not None and len(seen) == MAX_ERRORS - 1:  # room for one more: the root cause says most
        cause = _root(cause)
    if cause is not None and id(cause) not in seen and len(seen) < MAX_ERRORS:
        result.cause = _record(cause, where, seen)
    return result


def _cause(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


def _root(error: BaseException) -> BaseException:
    seen = {id(error)}
    while (cause := _cause(error)) is not None and id(cause) not in seen:
        seen.add(id(cause))
        error = cause
    return error


def _message(error: BaseException) -> str:
    try:
        return _clean(error.message if isinstance(error, BaseExceptionGroup) else str(error), MAX_KEPT)
    except Exception:
        return "<its __str__ failed>"


def _attributes(error: BaseException) -> dict[str, Any]:
    fields = {"args": error.args, **vars(error)}
    if isinstance(error, OSError | SystemExit):
        fields |= {name: value for name in _BUILT_IN_FIELDS if (value := getattr(error, name, None))}
    recorded = ("message", "context", "fatal", "retryable") if isinstance(error, FrameworkError) else ()
    return _storable({key: value for key, value in fields.items() if key not in (ORIGIN, *recorded)})


def _storable(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that are JSON and of moderate size."""
    kept = {}
    for key, value in fields.items():
        with contextlib.suppress(Exception):  # recording an error must not raise another
            data = jsondata.dumps(_clean(value, MAX_KEPT) if type(value) is str else jsondata.plain(value))
            if type(value) is str or len(data) <= MAX_KEPT:
                kept[jsondata.valid_text(str(key))] = jsondata.loads(data)
    return kept


def _clean(text: str, limit: int) -> str:
    text = redact(jsondata.valid_text(text))  # before the cut, which could leave half a secret
    if len(text) <= limit:
        return text
    half = limit // 2 - 10
    return f"{text[:half]} [... cut ...] {text[-half:]}"


def wrap(error: BaseException) -> FrameworkError:
    if isinstance(error, asyncio.CancelledError):
        return AbortError(_message(error) or "cancelled")
    wrapper = FrameworkError(
        _message(error),
        is_fatal=FrameworkError.is_fatal(error),
        is_retryable=FrameworkError.is_retryable(error),
    )
    wrapper.__cause__ = vars(wrapper)[_WRAPPED] = error
    return wrapper


def revive(source: ErrorRecord) -> BaseException:
    """The exception as its own type if that is loaded, and otherwise a FrameworkError under its name."""
    error: BaseException
    try:
        error = _rebuild(source)
    except Exception:
        error = FrameworkError(source.message)
    if isinstance(error, FrameworkError):
        error.message, error.context = source.message, dict(source.context)
        error.fatal, error.retryable = source.fatal, source.retryable
    vars(error)[ORIGIN] = source
    BaseException.__setattr__(error, "__cause__", revive(source.cause) if source.cause else None)
    return error


def _rebuild(source: ErrorRecord) -> BaseException:
    module, _, path = source.type.partition(":")
    kind: Any = sys.modules[module]
    for name in path.split("."):
        kind = vars(kind)[name]  # getattr could make a lazy module import something
    if not issubclass(kind, BaseException) or issubclass(kind, _CONTROL_FLOW):
        raise TypeError(source.type)
    error = _instantiate(kind, source)
    if _message(error) == source.message:
        return error
    # Its text depends on something that is not JSON, so a subclass of the same name supplies it.
    body = {"__str__": lambda _: source.message, "__module__": module, "__qualname__": path}
    return _instantiate(type(kind.__name__, (kind,), body), source)


def _instantiate(kind: Any, source: ErrorRecord) -> BaseException:
    """Without `__init__`, whose parameters could be anything."""
    base = kind
    while base.__module__ != "builtins":
        base = base.__base__
    if _MEMBERS in source.attributes:
        error = base.__new__(kind, source.message, list(map(revive, _members(source))))
    elif hasattr(kind, "from_exception_data"):  # the only way to make pydantic's ValidationError
        error = kind.from_exception_data(kind.__name__, [])
    else:
        error = base.__new__(kind)
    for name, value in {"args": [source.message], **source.attributes}.items():
        if name == "__notes__" or not name.startswith("__"):
            with contextlib.suppress(AttributeError, TypeError):
                BaseException.__setattr__(error, name, value)
    return cast(BaseException, error)


def _members(source: ErrorRecord) -> list[ErrorRecord]:
    return msgspec.convert(source.attributes.get(_MEMBERS, []), list[ErrorRecord])


def explain(error: BaseException, *, where: bool = False) -> str:
    return explain_record(record(error, where=where), where=where)


def explain_record(source: ErrorRecord, *, where: bool = False) -> str:
    """Without `where` the text has no paths or line numbers, so it is safe to put in a prompt."""
    return _clean("\n".join(_lines(source, where, "", "")), MAX_EXPLANATION)


def _lines(source: ErrorRecord, where: bool, indent: str, label: str) -> Iterator[str]:
    name = source.type.rpartition(":")[2].rpartition(".")[2]
    text = f"{name}: {_clean(source.message, MAX_SHOWN)}" if source.message else name
    yield textwrap.indent(label + text, indent)
    indent += "  "
    if where:
        yield from (f"{indent}at {frame}" for frame in source.where)
    for member in _members(source):
        yield from _lines(member, where, indent, "- ")
    if source.cause:
        yield from _lines(source.cause, where, indent, "caused by ")
