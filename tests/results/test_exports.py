import csv
import io
import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest

from nexus_temporal.errors import InputError
from nexus_temporal.journal import tokens
from tests.results.builder import Attempt, assistant, result, user

SHARED = Path(__file__).parents[3] / "shared/data"
HARBOR_PYTHON = os.environ.get("NEXUS_TEST_HARBOR_PYTHON")
FORMATS = ["jsonl", "csv", "ctrf", "full", "atif"]


@pytest.fixture
def mixed(batch):
    output = {"task_output": {"reward": 1}, "processor_results": {"usage": {"calls": 2}, "../up": 1}}
    batch.run("right", reward=1, variant="big", output=output).solve().log("hello")
    batch.run("wrong", reward=0.5)
    batch.run("plain")
    batch.run("slow", "timeout", failure_kind="limit", error="LimitError: too slow\n  tasks.py:3")
    batch.run("down", "failed", failure_kind="endpoint").model([user("Q")], None, error="HTTP 500")
    batch.run("after", "cancelled", failure_kind="dependency", started_at=None, attempt=0)
    batch.run("later", "pending")
    odd = batch.run("odd", "running")
    picture = {"role": "user", "content": [{"type": "text", "text": "Q"}, {"type": "image_url"}]}
    odd.model([result("lost", "x"), picture], assistant(send="{not json"))
    odd.step("tool", "send", status="started")
    odd.model([user("again"), assistant("example"), result("unknown", "y")], assistant("A"))


@pytest.fixture
def rollout(batch):
    batch.run("a", attempt=2).model([user("Q")], assistant("A"), replayed=True)
    run = Attempt(batch, "a", 1)
    choice = {"token_ids": [3], "logprobs": {"content": [{"token": "A", "logprob": -0.5}]}}
    first = run.model([user("Q")], assistant("A"), choice=choice, completion={tokens.FIELD: [1, 2]})
    shrunk = tokens.shrink({tokens.FIELD: [1, 2, 3, 4]}, first.id, [1, 2])
    run.model([user("Q"), assistant("A"), user("More")], assistant("B"), choice=choice, completion=shrunk)


def read(path):
    return json.loads(path.read_text())


def test_jsonl_has_a_line_for_each_chosen_run(batch, export):
    batch.run("a\u2028b", reward=1, metadata={"k": [1]})
    batch.run("failed", "failed")
    (line,) = export("jsonl", "-", "--status", "success").splitlines()
    expected = {"run_id": "a\u2028b", "reward": 1, "metadata": {"k": [1]}, "depends_on": []}
    assert expected.items() <= json.loads(line).items()


def test_steps_have_each_reply_whole(rollout, export):
    first, second, retried = json.loads(export("jsonl", "-", "--steps"))["steps"]
    assert first["output"]["choices"][0]["logprobs"]["content"][0]["logprob"] == -0.5
    assert second["output"]["prompt_token_ids"] == [1, 2, 3, 4]
    prompt = {"base_step": 1, "shared_messages": 1, "messages": [assistant("A"), user("More")]}
    assert second["input"] == {"request": {"model": "m"}, **prompt}
    assert [(s["attempt"], s["step"], s["replayed"]) for s in (second, retried)] == [
        (1, 2, False),
        (2, 1, True),
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+x", "@SUM(A1)", "\t=1", " =1", "\r=1"])
def test_a_csv_cell_is_never_a_formula(batch, export, tmp_path, text):
    batch.run(text, reward=-1, variant='é, "b"\nc', error=text, output={"agent_output": {"output": text}})
    export("csv", tmp_path / "out.csv")
    data = (tmp_path / "out.csv").read_bytes()
    (row,) = csv.DictReader(io.StringIO(data.decode(), newline=""))
    assert data.startswith(b"\xef\xbb\xbf")
    assert row["run_id"] == row["error"] == row["answer"] == f"'{text}"
    assert (row["reward"], row["variant"]) == ("-1.0", 'é, "b"\nc')


def test_ctrf_passes_a_success_whose_reward_reaches_one(mixed, export):
    results = json.loads(export("ctrf", "-"))["results"]
    verdicts = [test["status"] for test in results["tests"]]
    assert verdicts == ["passed", "failed", "passed", "failed", "other", "skipped", "pending", "pending"]
    assert all(results["summary"][verdict] == verdicts.count(verdict) for verdict in verdicts)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the CTRF schemas in ../shared/data")
@pytest.mark.parametrize("schema", ["ctrf.schema.json", "ctrf-js-0.3.0.schema.json"])
@pytest.mark.parametrize("status", ["all", "pending"])
def test_ctrf_fits_its_schemas(mixed, export, schema, status):
    jsonschema.validate(json.loads(export("ctrf", "-", "--status", status)), read(SHARED / schema))


def test_full_has_a_folder_for_each_run(mixed, export, tmp_path):
    export("full", out := tmp_path / "new/out", "--steps")
    assert (
        read(out / "summary.json")["total"]["runs"] == read(out / "ctrf.json")["results"]["summary"]["tests"]
    )
    assert read(out / "right/config.json")["task"] == "solve"
    assert read(out / "right/output.json")["task_output"] == {"reward": 1}
    assert read(out / "right/metadata.json")["attempts"][0]["status"] == "success"
    assert read(out / "right/processors/usage.json") == {"calls": 2}
    assert len(list((out / "right/processors").iterdir())) == 2
    assert (out / "right/logs.txt").read_text() == "hello\n"
    assert len((out / "right/steps.jsonl").read_text().splitlines()) == 3


def test_any_id_gets_a_folder_of_its_own(batch, export, tmp_path):
    ids = [
        "../x",
        "a/b",
        "a_b",
        "A",
        "a",
        ".",
        "..",
        "/etc",
        "summary.json",
        "nul",
        "é",
        "e\u0301",
        "x" * 999,
    ]
    for run_id in ids:
        batch.run(run_id)
    export("full", out := tmp_path / "deep/out")
    folders = {path.parent.name.lower(): read(path)["run_id"] for path in out.glob("*/metadata.json")}
    assert sorted(folders.values()) == sorted(ids)
    assert "nul" not in folders
    assert list(out.parent.iterdir()) == [out]


def test_atif_puts_a_tools_result_under_the_reply_that_called_it(mixed, export, tmp_path):
    export("atif", tmp_path / "out")
    question, call, answer = read(tmp_path / "out/right.json")["steps"]
    assert (question["source"], answer["source"], answer["message"]) == ("user", "agent", "It is 42.")
    assert call["tool_calls"][0]["arguments"] == {"expression": "6 * 7"}
    assert call["observation"] == {"results": [{"source_call_id": "call-calculate", "content": "42"}]}
    assert read(tmp_path / "out/odd.json")["subagent_trajectories"][0]["steps"][-1]["message"] == "A"


def test_atif_can_have_token_ids_and_logprobs(batch, rollout, export, tmp_path):
    batch.db.execute("UPDATE runs SET attempt = 1")
    export("atif", tmp_path / "out", "--steps")
    expected = {"prompt_token_ids": [1, 2, 3, 4], "completion_token_ids": [3], "logprobs": [-0.5]}
    assert expected.items() <= read(tmp_path / "out/a.json")["steps"][-1]["metrics"].items()


@pytest.mark.skipif(not HARBOR_PYTHON, reason="set NEXUS_TEST_HARBOR_PYTHON to a Python that has harbor")
def test_atif_passes_harbors_validator(batch, mixed, rollout, export, tmp_path):
    batch.db.execute("UPDATE runs SET attempt = 1 WHERE run_id = 'a'")
    export("atif", tmp_path / "out", "--steps")
    script = """if True:
        import sys
        from harbor.utils.trajectory_validator import TrajectoryValidator
        for path in sys.argv[1:]:
            validator = TrajectoryValidator()
            print("valid" if validator.validate(path) else (path, validator.get_errors()))"""
    verdicts = subprocess.check_output(
        [HARBOR_PYTHON, "-c", script, *(tmp_path / "out").iterdir()], text=True
    )
    assert verdicts.splitlines() == ["valid"] * 9


@pytest.mark.parametrize(
    "name", ["results.db", "results.db-wal", "link", "other.db", "results.db.temporal/k"]
)
def test_an_export_never_overwrites_a_database(batch, export, tmp_path, name):
    batch.run("a")
    (tmp_path / "link").symlink_to(batch.path)
    batch.db.execute("VACUUM INTO ?", [str(tmp_path / "other.db")])
    with pytest.raises(InputError, match="never overwrites"):
        export("jsonl", tmp_path / name)


def test_a_folder_must_be_empty(batch, export, tmp_path):
    batch.run("a")
    (out := tmp_path / "out").mkdir()
    export("atif", out)
    with pytest.raises(InputError, match="not an empty folder"):
        export("full", out)
    assert os.listdir(out) == ["a.json"]


@pytest.mark.parametrize("form", FORMATS)
def test_a_failed_export_leaves_things_as_they_were(batch, export, tmp_path, form):
    batch.run("a")
    batch.run("b")
    batch.db.execute("UPDATE runs SET error = CAST(x'ff' AS TEXT) WHERE run_id = 'b'")
    (folder := tmp_path / "exports").mkdir()
    before = {} if form in ("full", "atif") else {"out": "earlier"}
    if before:
        (folder / "out").write_text("earlier")
    with pytest.raises(InputError, match="cannot be read"):
        export(form, folder / "out")
    assert {path.name: path.read_text() for path in folder.iterdir()} == before


def test_a_path_that_cannot_be_written_is_named(batch, export, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file/out cannot be written"):
        export("csv", tmp_path / "file/out")
