"""A batch written in Python."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from nexus_temporal.errors import InputError
from nexus_temporal.redaction import redact
from nexus_temporal.runtime import registry


def load(path: Path) -> ModuleType:
    """Import the file under the name that a worker would import it by."""
    file = path.resolve()
    if not file.is_file():
        raise InputError(f"cannot read {path}: No such file.")
    name = _module_name(file)
    loaded = sys.modules.get(name)
    if loaded is None or not _is_from(loaded, file):
        is_taken = name in sys.stdlib_module_names or (loaded and not hasattr(loaded, "generate_configs"))
        if is_taken or "." in file.stem:
            raise InputError(f"{path} cannot be imported as the module {name!r}. Rename the file.")
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        loaded = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            with _users_code(path):
                spec.loader.exec_module(loaded)
        except BaseException:
            del sys.modules[name]
            raise
    if not callable(getattr(loaded, "generate_configs", None)):
        raise InputError(f"{path} needs a function generate_configs() that yields BatchItems.")
    return loaded


def generate(module: ModuleType, path: Path) -> Iterator[Any]:
    with _users_code(path):
        items = module.generate_configs()
    if not hasattr(items, "__iter__") or isinstance(items, dict | str) or hasattr(items, "model_dump"):
        raise InputError(
            f"{path}: generate_configs() gave a {type(items).__name__}. "
            "It must be a plain function that yields BatchItems or returns a list of them."
        )
    with _users_code(path):
        yield from items


def registers_anything(module: ModuleType) -> bool:
    for name, value in list(vars(module).items()):
        if getattr(value, "__module__", None) == module.__name__:
            for kind in get_args(registry.Kind):
                with suppress(InputError):
                    registry.find(kind, f"{module.__name__}:{name}")
                    return True
    return False


def _is_from(module: ModuleType, file: Path) -> bool:
    return Path(getattr(module, "__file__", None) or "").resolve() == file


def _module_name(file: Path) -> str:
    """A file in a package below the current folder has its dotted name; any other has its own."""
    names, folder = [file.stem], file.parent
    while folder != Path.cwd() and (folder / "__init__.py").exists():
        names, folder = [folder.name, *names], folder.parent
    return ".".join(names) if folder == Path.cwd() else file.stem


@contextmanager
def _users_code(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        folder = path.resolve().parent
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == str(path.resolve())]
        near = [frame for frame in frames if Path(frame.filename).parent == folder]
        place = f"{path}, line {own[-1].lineno}" if own else str(path)
        if own and near[-1] is not own[-1]:
            place += f", then {Path(near[-1].filename).name}, line {near[-1].lineno}"
        # The line is named but not quoted, since it may hold a literal key.
        raise InputError(redact(f"{place}: {type(error).__name__}: {error}")) from error
