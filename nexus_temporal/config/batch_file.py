"""A batch written in YAML or JSON: dataset rows under each variant and epoch, then the explicit runs."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from nexus_temporal.config import datasets
from nexus_temporal.config.graph import check_id
from nexus_temporal.config.interpolation import expressions, interpolate
from nexus_temporal.config.models import Arguments, BatchConfig, BatchItem, Count, Name, RunInput, Settings
from nexus_temporal.config.problems import at, parse
from nexus_temporal.config.tree import merge
from nexus_temporal.errors import InputError

MAX_EPOCHS = 100_000
RUN_SECTIONS = ("defaults", "variants", "runs")


class Dataset(Settings):
    path: Name
    id_field: Name | None = None


class BatchFile(Settings):
    batch_config: BatchConfig = Field(default_factory=BatchConfig)
    defaults: Arguments = Field(default_factory=dict, repr=False)
    dataset: Dataset | None = None
    variants: dict[str, Arguments] = Field(default_factory=dict, repr=False)
    epochs: Count = Field(default=1, le=MAX_EPOCHS)
    runs: list[dict[str, Any]] = Field(default_factory=list, repr=False)


def resolve_run(config: dict[str, Any], place: str, **options: Any) -> RunInput:
    """Interpolate and validate a run's config. `options` are those of `interpolate`."""
    with at(place):
        config = interpolate(config, **options)
    run = parse(RunInput, config, place)
    run._settled = expressions(config)
    return run


class Expansion:
    def __init__(self, document: dict[str, Any], path: Path, dataset_folder: Path) -> None:
        self.document = {key: value for key, value in document.items() if value is not None}
        self.path = path
        self.dataset_folder = dataset_folder
        settings = {key: value for key, value in self.document.items() if key not in RUN_SECTIONS}
        with at(str(path)):
            settings = interpolate(settings, file=self.document)
        self.batch = batch = parse(BatchFile, self.document | settings, str(path))
        if not batch.dataset and not batch.runs:
            raise InputError(f"{path} has no runs. Add `dataset: {{path: FILE}}` or a list of `runs`.")
        if not batch.dataset and (batch.variants or batch.epochs > 1):
            raise InputError(f"{path}: variants and epochs repeat the rows of a `dataset`, but it has none.")
        if "" in batch.variants:
            raise InputError(f"{path}: a variant's name is empty. Name it.")
        self.variants: list[str | None] = [*batch.variants] if batch.variants else [None]
        self.copies = [
            (variant, epoch, f"/{variant}" * bool(variant) + f"#{epoch}" * bool(epoch))
            for variant in self.variants
            for epoch in (range(1, batch.epochs + 1) if batch.epochs > 1 else [None])
        ]
        self.row_ids: set[str] = set()
        self.explicit_ids = {str(run.get("run_id")) for run in batch.runs}

    def items(self) -> Iterator[BatchItem]:
        if self.batch.dataset:
            yield from self._rows(self.batch.dataset)
        yield from self._runs()

    def _rows(self, dataset: Dataset) -> Iterator[BatchItem]:
        builders = {variant: self._builder(variant) for variant in self.variants}
        path = self.dataset_folder / Path(dataset.path).expanduser()
        may_collide = any(a.endswith(f"/{b}") for a in self.batch.variants for b in self.batch.variants)
        for row_id, row in datasets.read(path, dataset.id_field):
            configs = {variant: build(row_id, row) for variant, build in builders.items()}
            for variant, epoch, suffix in self.copies:
                run_id = row_id + suffix
                if may_collide:
                    self._refuse_collision(run_id, f"{self.path}: row {row_id!r} under variant {variant!r}")
                yield BatchItem(
                    run_id=run_id, config=configs[variant], sample_id=row_id, variant=variant, epoch=epoch
                )
            self.row_ids.add(row_id)

    def _builder(self, variant: str | None) -> Callable[[str, dict[str, Any]], RunInput]:
        """A function from a row to its config, with all that does not depend on the row done once."""
        place = f"{self.path}: " + (f"variant {variant!r}" if variant else "defaults")
        defaults, changes = self.batch.defaults, self.batch.variants.get(variant or "", {})
        config = merge(defaults, changes)
        if any("instance" in text for text in expressions(config)):
            return lambda row_id, row: resolve_run(
                merge(merge(defaults, {"task_config": {"instance": row}}), changes),
                f"{place}, row {row_id!r}",
                file=self.document,
            )
        base = resolve_run(config, place, file=self.document)
        below, above = (_instance_of(layer) for layer in (defaults, changes))

        def build(row_id: str, row: dict[str, Any]) -> RunInput:
            instance = merge(merge(below, row), above) if below or above else row
            return base.model_copy(update={"task_config": base.task_config | {"instance": instance}})

        return build

    def _runs(self) -> Iterator[BatchItem]:
        positions: dict[str, int] = {}
        for index, run in enumerate(self.batch.runs):
            place = f"{self.path}: runs[{index}]"
            with at(place):
                fields = run | interpolate({"metadata": run.get("metadata")}, file=self.document)
            fields = {key: value for key, value in fields.items() if value is not None}
            item = parse(BatchItem, fields | {"config": run.get("config") or {}}, place)
            with at(place):
                check_id(item.run_id)
            if (first := positions.setdefault(item.run_id, index)) != index:
                raise InputError(f"{place} has the id {item.run_id!r}, as runs[{first}] does. Rename one.")
            self._refuse_collision(item.run_id, place)
            config = merge(self.batch.defaults, item.config)
            item.config = resolve_run(config, f"{place} ({item.run_id!r})", file=self.document)
            item.depends_on = [run_id for need in item.depends_on for run_id in self._runs_named(need)]
            yield item

    def _runs_named(self, name: str) -> list[str]:
        """A row's id stands for all of that row's runs."""
        if name in self.row_ids and name not in self.explicit_ids:
            return [name + suffix for _, _, suffix in self.copies]
        return [name]

    def _refuse_collision(self, run_id: str, place: str) -> None:
        for _, _, suffix in self.copies:
            if run_id.endswith(suffix) and (row_id := run_id.removesuffix(suffix)) in self.row_ids:
                added = f" once {suffix!r} is added" if suffix else ""
                raise InputError(f"{place} has the id {run_id!r}, as row {row_id!r} does{added}. Rename one.")


def _instance_of(config: dict[str, Any]) -> dict[str, Any]:
    task_config = config.get("task_config")
    instance = task_config.get("instance") if isinstance(task_config, dict) else None
    return instance if isinstance(instance, dict) else {}
