"""The package as a user installs it, run from an empty folder."""

import shutil
import subprocess
import sys

import pytest

from tests.batch.support import TASKS, succeeded, write_batch
from tests.project import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH")


def call(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_a_users_module_named_workflows(project, endpoint, tmp_path, source):
    if source == "wheel":
        call("uv", "build", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
        package = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    call("uv", "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    call("uv", "pip", "install", "--python", "venv/bin/python", package, cwd=tmp_path)

    write_batch(project, endpoint, ["a", "b"])
    (project.folder / "tasks.py").unlink()
    project.write("workflows.py", TASKS)
    project.env.pop("PYTHONPATH", None)
    nexus = tmp_path / "venv" / "bin" / "nexus"
    project.spawn(nexus, "run-batch", "batch.yaml", "-d", "results.db", "defaults.imports=[workflows]").wait()
    assert succeeded(project) == {"a", "b"}
