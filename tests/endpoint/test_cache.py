import subprocess
import sys

import pytest

from nexus_temporal.activity.endpoint.cache import ReplyCache
from nexus_temporal.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "cache.jsonl"


def test_readers_see_later_replies_and_agree_on_the_first(path):
    one, other = ReplyCache(path), ReplyCache(path)
    assert one.get("a") is None
    other.put("a", {"text": "first\n\u2028\0"})
    one.put("a", {"text": "second"})
    assert one.get("a") == one.get("a") == other.get("a") == {"text": "first\n\u2028\0"}


def test_a_line_torn_anywhere_costs_only_itself(path):
    ReplyCache(path).put("a", {"text": "é"})
    line = path.read_bytes()
    for length in range(1, len(line) - 1):
        path.write_bytes(line[:length])
        cache = ReplyCache(path)
        assert cache.get("a") is None
        cache.put("b", {"n": length})
        assert cache.get("b") == ReplyCache(path).get("b") == {"n": length}


def test_a_line_still_being_written_is_read_later(path):
    cache = ReplyCache(path)
    path.write_text('{"version":1,"key":"a",')
    assert cache.get("a") is None
    path.write_text('{"version":1,"key":"a","completion":{}}\n')
    assert cache.get("a") == {}


def test_lines_of_another_version_are_skipped(path):
    cache = ReplyCache(path)
    path.write_text('{"version":2,"key":"a","completion":{}}\n')
    assert cache.get("a") is None


def test_a_file_cleared_while_in_use_gives_no_wrong_reply(path):
    cache = ReplyCache(path)
    cache.put("a", {"n": 1})
    assert cache.get("a") == {"n": 1}
    path.unlink()
    assert cache.get("a") is None
    cache.put("b", {"n": 2})
    assert (cache.get("a"), cache.get("b")) == (None, {"n": 2})


def test_another_file_or_a_folder_is_refused(tmp_path):
    dataset = tmp_path / "data.jsonl"
    dataset.write_text('{"question": "?"}\n')
    for path in (dataset, tmp_path):
        with pytest.raises(InputError, match=r"cache_config\.file_path"):
            ReplyCache(path)


def test_processes_share_a_file(path):
    code = (
        "import sys; from nexus_temporal.activity.endpoint.cache import ReplyCache\n"
        "cache, name = ReplyCache(sys.argv[1]), sys.argv[2]\n"
        "for n in range(200): cache.put(f'{name}{n}', {'text': name * 20_000})"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, path, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    cache = ReplyCache(path)
    assert all(cache.get(f"{name}{n}") == {"text": name * 20_000} for name in "abc" for n in range(200))
