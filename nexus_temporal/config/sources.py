"""From what a user gives, a file or Python objects, to validated runs."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from nexus_temporal.config import files, generators, yaml_text
from nexus_temporal.config.batch_file import BatchFile, Expansion, resolve_run
from nexus_temporal.config.graph import check_id
from nexus_temporal.config.interpolation import interpolate
from nexus_temporal.config.models import BatchConfig, BatchItem, RunInput
from nexus_temporal.config.overrides import override
from nexus_temporal.config.problems import at, parse
from nexus_temporal.errors import InputError


@dataclass(frozen=True)
class Source:
    batch_config: BatchConfig
    items: Iterator[BatchItem]  # lazy, so it may raise InputError; each `config` is a RunInput
    folder: Path


def load_run(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> RunInput:
    path = Path(path)
    document = None if path.suffix == ".py" else _read_document(path)
    if document is None or (_has_keys_of(BatchFile, document) and not _has_keys_of(RunInput, document)):
        raise InputError(f"{path} is a batch, not one run. Use: nexus run-batch {path} -d results.db")
    _make_importable(path)
    return resolve_run(override(document, overrides), str(path))


def load_source(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Source:
    path = Path(path)
    folder = _make_importable(path)
    if path.suffix == ".py":
        return _from_generator(generators.load(path), path, overrides)
    written = _read_document(path)
    if _has_keys_of(RunInput, written) and not _has_keys_of(BatchFile, written):
        raise InputError(
            f"{path} is one run, not a batch. Use: nexus run {path}\n"
            "To make it a batch, put its keys under `defaults` and add a `dataset` or `runs`."
        )
    if misplaced := [key for key in written if key in RunInput.model_fields]:
        raise InputError(f"{path}: {misplaced[0]} is a key of a run's config. Move it under `defaults`.")
    document = override(written, overrides, in_batch=True)
    given = override({}, [text for text in overrides if text.startswith("dataset")]).get("dataset")
    is_path_given = isinstance(given, dict) and "path" in given
    expansion = Expansion(document, path, Path() if is_path_given else path.parent)
    return Source(expansion.batch.batch_config, expansion.items(), folder)


def prepare(item: BatchItem | dict[str, Any]) -> BatchItem:
    """Interpolate and validate an item given in Python. Preparing it again changes nothing."""
    return _prepare(item, "batch item", ())


def _prepare(item: Any, place: str, overrides: Sequence[str]) -> BatchItem:
    if not isinstance(item, BatchItem | dict):
        raise InputError(f"{place} is a {type(item).__name__}. Give BatchItem(run_id=..., config=...).")
    parsed = parse(BatchItem, item, place)
    with at(place):
        check_id(parsed.run_id)
    config, settled = parsed.config, frozenset[str]()
    if isinstance(config, RunInput):
        settled = config._settled
        config = config.model_dump(exclude_defaults=True, warnings=False)
    run = resolve_run(override(config, overrides), f"{place} ({parsed.run_id!r})", settled=settled)
    return parsed.model_copy(update={"config": run})


def _from_generator(module: ModuleType, path: Path, overrides: Sequence[str]) -> Source:
    for_batch = [text for text in overrides if text.startswith("batch_config")]
    for_runs = [text.removeprefix("defaults.") for text in overrides if text not in for_batch]
    settings = getattr(module, "batch_config", None) or {}
    settings = settings.model_dump() if isinstance(settings, BatchConfig) else settings
    with at(str(path)):
        document = interpolate(override({"batch_config": settings}, for_batch))
    batch_config = parse(BatchFile, document, str(path)).batch_config
    own_import = [module.__name__] if generators.registers_anything(module) else []

    def items() -> Iterator[BatchItem]:
        number = 0
        for number, generated in enumerate(generators.generate(module, path), 1):
            item = _prepare(generated, f"{path}: item {number}", for_runs)
            assert isinstance(item.config, RunInput)
            item.config.imports += [name for name in own_import if name not in item.config.imports]
            yield item
        if not number:
            raise InputError(f"{path}: generate_configs() gave no items.")

    return Source(batch_config, items(), path.resolve().parent)


def _read_document(path: Path) -> dict[str, Any]:
    match files.format_of(path):
        case ".jsonl" | ".csv" | ".tsv":
            raise InputError(f"{path} is a dataset. Name it in a batch's YAML, as `dataset: {{path: ...}}`.")
        case ".json":
            values = [value for _, value in files.json_values(files.read_text(path), path)]
            document = values[0] if len(values) == 1 else None
        case _:
            document = yaml_text.typed(yaml_text.read(files.read_text(path), str(path)))
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold one mapping of keys to values, such as `task: solve`.")
    return document


def _has_keys_of(model: type[RunInput | BatchFile], document: dict[str, Any]) -> bool:
    return any(key in model.model_fields for key in document)


def _make_importable(path: Path) -> Path:
    """Let `imports` be found beside the file, or else in the current folder."""
    folder = path.resolve().parent
    for entry in (str(Path.cwd()), str(folder)):
        if entry not in sys.path:
            sys.path.insert(0, entry)
    return folder
