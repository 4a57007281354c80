"""The commands that answer a waiting run."""

import shlex
from pathlib import Path

from nexus_temporal.results.reading.runs import Record
from nexus_temporal.terminal import printable


def with_commands(run: Record, path: Path) -> Record:
    """`run`, with `commands` in each of its waits."""
    for wait in run["waiting"] or ():
        call = f"--call {_quote(wait['target'][:8])}" if len(run["waiting"]) > 1 else ""
        if wait["kind"] == "approval":
            wait["commands"] = [
                command(verb, path, run["run_id"], option=call) for verb in ("approve", "reject")
            ]
        elif wait["kind"] == "event":
            wait["commands"] = [command("signal", path, run["run_id"], wait["name"]) + " [JSON]"]
        else:
            choices = ("--result JSON", "--allow")
            wait["commands"] = [
                command("resolve", path, run["run_id"], option=f"{call} {o}".strip()) for o in choices
            ]
    return run


def command(verb: str, path: Path, *arguments: str, option: str = "") -> str:
    words = [_quote(argument) for argument in arguments]
    like_options = any(argument.startswith("-") for argument in arguments)
    words = [option, "--", *words] if like_options else [*words, option]
    return " ".join(filter(None, ["nexus", verb, "-d", _quote(str(path)), *words]))


def _quote(word: str) -> str:
    if printable(word) == word and "\n" not in word and "\t" not in word:
        return shlex.quote(word)
    # Control characters cannot be shown as they are, and bash and zsh read this form back.
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in data) + "'"
