import gzip
import json

import pytest

from nexus_temporal.config import datasets
from nexus_temporal.errors import InputError

ROWS = [{"id": "010", "q": 'Zoë, "a";\nb\u2028c'}, {"id": "2", "q": "d"}]
CSV = 'id,q\n010,"Zoë, ""a"";\nb\u2028c"\n2,d\n'
SEMICOLONS = 'id;q\n010;"Zoë, ""a"";\nb\u2028c"\n2;d\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SAME = {
    "clean.csv": CSV,
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": CSV.replace("id,", "id\t").replace("010,", "010\t").replace("2,", "2\t"),
    "declared.csv": "sep=;\n" + SEMICOLONS,
    "blank-rows.csv": "\n,\n" + CSV.replace("2,d", " ,\n\n2,d") + ",\n",
    "title.csv": "My questions\n" + CSV,
    "short-title.csv": "Questions\n\n" + CSV,
    "padded-title.csv": "Questions,\n" + CSV,
    "title-with-comma.csv": "Questions, second draft\n" + SEMICOLONS,
    "empty-columns.csv": CSV.replace("q\n", "q,,\n").replace("d\n", "d,,\n"),
    "spaced.csv": CSV.replace("id,", "id, ").replace("010,", "010, ").replace("2,", "2, "),
    "joined.csv": CSV.replace("2,d", "id,q\n2,d"),
    "clean.jsonl": JSONL,
    "blank-rows.jsonl": "\n" + JSONL.replace("}\n", "}\n \n"),
    "lines.json": JSONL,
    "list.JSON": json.dumps(ROWS),
    "list.jsonl": json.dumps(ROWS, indent=1),
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "wrapped.json": json.dumps({"data": ROWS}),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_rows_however_they_were_saved(write, name):
    text = SAME[name]
    for path in (
        write(name, text.encode()),
        write("windows-" + name, text.replace("\n", "\r\n").encode("utf-8-sig")),
        write(name + ".gz", gzip.compress(text.rstrip("\n").encode())),
    ):
        assert list(datasets.read(path, "id")) == [("010", ROWS[0]), ("2", ROWS[1])]
        assert list(datasets.read(path)) == [("1", ROWS[0]), ("2", ROWS[1])]


def test_one_column_is_not_split(write):
    path = write("d.csv", 'code\na; b\nc\n"d, e"\n')
    assert [row for _, row in datasets.read(path)] == [{"code": "a; b"}, {"code": "c"}, {"code": "d, e"}]


def test_large_cells_and_rows(write):
    cell = "x" * 10_000_000
    for path in (write("d.csv", f"a,b\n{cell},1".encode()), write("d.jsonl", f'{{"a": "{cell}"}}'.encode())):
        assert [row["a"] == cell for _, row in datasets.read(path)] == [True]


@pytest.mark.parametrize(
    ("name", "content", "id_field", "message"),
    [
        ("d.jsonl", '{"id": 1}\n\n{"id": "1"}', "id", "line 3: the id '1' is also that of line 1"),
        ("d.jsonl", '{"ids": 1}', "id", "line 1: the row has no 'id'.*'ids'"),
        ("d.jsonl", '{"id": null}', "id", "line 1: .*text or a number"),
        ("d.jsonl", '{"a": 1}\n{"a": \n', None, "line 2: not valid JSON"),
        ("d.jsonl", '{"a": 1}\n[1]', None, "line 2: a row must be an object"),
        ("d.jsonl", '{"a": 1, "a": 2}', None, "line 1: the key 'a' is given twice"),
        pytest.param("d.jsonl", '{"a":' * 101 + "1" + "}" * 101, None, "100 levels", id="deep"),
        pytest.param("d.json", "[" * 100_000, None, "100 levels", id="very deep"),
        ("d.jsonl", "\n", None, "no rows"),
        ("d.json", '[\n{"a": 1},\n]', None, "line [23]: not valid JSON"),
        ("d.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', None, "one row or may hold the rows"),
        ("d.csv", "id,q\n1,é\n".encode("cp1252"), None, "line 2: this is not UTF-8"),
        ("d.csv", "id,q\n".encode("utf-16"), None, "line 1: this is not UTF-8"),
        ("d.csv", 'id,q\n1,"a\nb"\n2,c, d\n', None, "line 4: 3 cells"),
        ("d.csv", "id,q\n1,a\nTotal\n", None, "line 3: 1 cells"),
        ("d.csv", 'id,q\n1,"a\n2,b\n', None, "line 2: a quoted cell does not end"),
        ("d.csv", "id,q\n1,2\nTotal,2\n", None, "line 3: .*total"),
        ("d.csv", "q,q\n1,2\n", None, "the column 'q' twice"),
        ("d.csv", "id,q,\n1,a,b\n", None, "line 2: column 3 has a value, but no name"),
        ("d.csv", "id,q\n,a\n", "id", "line 2: a run id is empty"),
        ("d.csv", "question\nyes, or no\nup, or down\n", None, "line 1 may be a title"),
        ("d.csv", "id,q\n", None, "no rows"),
        pytest.param("d.csv.gz", gzip.compress(CSV.encode())[:-9], None, "not a whole gzip", id="cut"),
        ("d.xlsx", "", None, r"must be named \.jsonl"),
    ],
)
def test_refusals_name_the_cause_and_the_line(write, name, content, id_field, message):
    with pytest.raises(InputError, match=f"^{name}.*{message}"):
        list(datasets.read(write(name, content), id_field))
