import json

import pytest
from click.testing import CliRunner

from nexus_temporal.cli import results
from tests.results.builder import Builder


@pytest.fixture
def batch(tmp_path):
    builder = Builder(tmp_path / "results.db")
    yield builder
    builder.db.close()


@pytest.fixture
def invoke(batch):
    """Runs a command on the batch, and gives its stdout."""

    def invoke(command, *arguments):
        arguments = ["-d", str(batch.path), *map(str, arguments)]
        result = CliRunner().invoke(
            command, arguments, catch_exceptions=False, standalone_mode=False, color=True
        )
        return result.stdout

    return invoke


@pytest.fixture
def inspect(invoke):
    return lambda *arguments: invoke(results.inspect_batch, *arguments)


@pytest.fixture
def inspect_json(inspect):
    return lambda *arguments: json.loads(inspect("--json", *arguments))


@pytest.fixture
def export(invoke):
    return lambda form, output, *more: invoke(results.export, "--format", form, "-o", output, *more)
