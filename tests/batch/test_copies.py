"""A results.db that was copied, restored, or is not one."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from nexus_temporal.results.database import get_metadata, open_for_reading, open_for_writing, set_metadata
from tests.batch.support import processes_in, start, succeeded, write_batch
from tests.project import Project, until


def assert_needs_resolve(project, run_id):
    [(status, error)] = project.rows("SELECT status, error FROM runs WHERE run_id = ?", run_id)
    assert status == "failed" and "nexus resolve" in error


def test_no_copy_repeats_a_side_effect(project, endpoint, tmp_path):
    db, backup = project.folder / "results.db", tmp_path / "backup.db"
    write_batch(project, endpoint, ["a", "b", "c"], ["c"], max_concurrent=1)
    project.write("gate", "")
    command = start(project, "batch.yaml")
    until(lambda: project.lines("arrived"))
    unclean = Project(tmp_path / "unclean")
    shutil.copy(db, unclean.folder)
    shutil.copy(project.folder / "tasks.py", unclean.folder)
    command.send()
    command.wait(130)
    shutil.copy(db, backup)

    assert "copied without a clean stop" in start(unclean).wait(1).stderr
    assert not unclean.lines("sent")
    assert_needs_resolve(unclean, "c")

    # The backup goes on elsewhere, while here a command gets further and is killed.
    elsewhere = Project(tmp_path / "elsewhere")
    shutil.copy(backup, elsewhere.folder / "results.db")
    shutil.copy(project.folder / "tasks.py", elsewhere.folder)
    elsewhere.write("gate", "")
    command = start(elsewhere)
    until(lambda: elsewhere.lines("arrived"))
    command.send()
    assert "may lack steps" not in command.wait(130).stderr
    (project.folder / "gate").unlink()
    project.write("hold-c", "")
    command = start(project)
    until(lambda: "c 0" in project.lines("sent"))
    command.kill()
    until(lambda: not processes_in(project))
    (project.folder / "hold-c").unlink()
    sent = project.lines("sent")

    assert (project.folder / "results.db-wal").stat().st_size
    for copy, has_stale_log in ((elsewhere.folder / "results.db", True), (backup, False)):
        shutil.copy(copy, db)
        said = start(project).wait(1).stderr
        assert "older copy" in said
        assert ("left by another copy" in said) == has_stale_log
        assert project.rows("PRAGMA integrity_check") == [("ok",)]
        assert succeeded(project) == {"a", "b"}
        assert_needs_resolve(project, "c")
        assert project.lines("sent") == sent


@pytest.mark.parametrize(
    ("copy", "expected"),
    [("own", "3"), ("checkpointed", "3"), ("older", "1"), ("other", "other"), ("vacuumed", "3")],
)
def test_a_log_is_applied_only_to_the_file_that_it_continues(tmp_path, copy, expected):
    path, left = tmp_path / "live.db", tmp_path / "results.db"
    with closing(open_for_writing(tmp_path / "other", create=True)) as db:
        set_metadata(db, "step", "other")
    with closing(open_for_writing(path, create=True)) as db:
        for step, name in (("1", "older"), ("2", "own"), ("3", "checkpointed")):
            set_metadata(db, "step", step)
            db.execute("PRAGMA wal_checkpoint(FULL)")
            shutil.copy(path, tmp_path / name)
        db.execute("VACUUM INTO ?", [str(tmp_path / "vacuumed")])
        shutil.copy(f"{path}-wal", f"{left}-wal")
    shutil.copy(tmp_path / copy, left)
    with closing(open_for_reading(left)) as db:
        assert get_metadata(db, "step") == expected
        assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    assert bool(list(tmp_path.glob("*.stale-*"))) == (copy not in ("own", "checkpointed"))


def text_file(path):
    path.write_text("my notes\n" * 100)


def other_database(path):
    with closing(sqlite3.connect(path.with_name("theirs"), isolation_level=None)) as db:
        db.executescript("CREATE TABLE runs (x); PRAGMA journal_mode = WAL; INSERT INTO runs VALUES (1)")
        for suffix in ("", "-wal"):
            shutil.copy(path.with_name(f"theirs{suffix}"), f"{path}{suffix}")


def newer_schema(path):
    with closing(open_for_writing(path, create=True)) as db:
        set_metadata(db, "schema_version", "99")


@pytest.mark.parametrize(
    ("make", "message"),
    [(text_file, "not a database"), (other_database, "not a nexus-temporal"), (newer_schema, "version 99")],
)
def test_a_file_that_is_not_ours_is_refused_and_left_untouched(project, endpoint, make, message):
    def files():
        return {path.name: path.read_bytes() for path in project.folder.glob("results.db*")}

    write_batch(project, endpoint, ["a"])
    make(project.folder / "results.db")
    before = files()
    assert message in start(project, "batch.yaml").wait(2).stderr
    assert files() == before
