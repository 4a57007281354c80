import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nexus_temporal.config.graph import check_ids, order
from nexus_temporal.config.models import RunInput
from nexus_temporal.config.sources import load_source
from nexus_temporal.errors import InputError

BATCH = """
    batch_config: {max_concurrent: 4}
    defaults:
      task: solve
      task_config: {label: "${openai_clients.default.model}", cap: "${batch_config.max_concurrent}"}
      openai_clients: {default: {model: base}}
    dataset: {path: rows.jsonl, id_field: id}
    variants:
      1.10: {openai_clients: {default: {model: 1.10}}}
      no: {agent_config: {system_prompt: "${HOME}"}}
    epochs: 2
    runs:
      - {run_id: 010, depends_on: [a], config: {task: summarise}}
      - {run_id: "${x}", depends_on: [010, a/no#1], metadata: {conflict_groups: [01]}}
"""


def items_of(path, *overrides):
    return {item.run_id: item for item in load_source(path, overrides).items}


def test_rows_variants_epochs_and_runs(write):
    write("batch/rows.jsonl", '{"id": "a", "q": "${HOME} ???"}')
    items = items_of(write("batch/b.yaml", BATCH))
    copies = ["a/1.10#1", "a/1.10#2", "a/no#1", "a/no#2"]
    assert list(items) == [*copies, "010", "${x}"]
    item = items["a/1.10#2"]
    assert (item.sample_id, item.variant, item.epoch) == ("a", "1.10", 2)
    assert item.config.task_config == {"label": "1.10", "cap": 4, "instance": {"id": "a", "q": "${HOME} ???"}}
    assert items["a/no#1"].config.agent_config == {"system_prompt": "${HOME}"}
    assert (items["010"].config.task, items["010"].depends_on) == ("summarise", copies)
    assert (items["${x}"].depends_on, items["${x}"].conflict_groups) == (["010", "a/no#1"], ["01"])


def test_a_dataset_given_as_an_override_is_found_from_the_current_folder(write):
    write("mine.csv", "q\nfirst\nsecond\n")
    path = write("batch/b.yaml", "defaults: {task: t}\ndataset: {path: absent.csv}")
    items = items_of(path, "dataset.path=mine.csv", "task_config.copy=${.instance.q}!")
    assert {key: item.config.task_config["copy"] for key, item in items.items()} == {
        "1": "first!",
        "2": "second!",
    }


def test_a_row_lies_between_the_defaults_and_the_variant(write):
    write("r.jsonl", '{"b": "row", "c": "row"}')
    text = """
        defaults: {task: t, task_config: {instance: {a: default, b: default}}}
        variants: {v: {task_config: {instance: {c: variant}}}}
        dataset: {path: r.jsonl}
    """
    instance = items_of(write("b.yaml", text))["1/v"].config.task_config["instance"]
    assert instance == {"a": "default", "b": "row", "c": "variant"}


def test_twenty_thousand_runs(write):
    runs = "".join(f"- {{run_id: r{n}, config: {{task_config: {{n: {n}}}}}}}\n" for n in range(20_000))
    items = items_of(write("b.yaml", f"defaults: {{task: t}}\nruns:\n{runs}"))
    assert len(items) == 20_000
    assert items["r19999"].config.task_config == {"n": 19_999}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset: {path: r.csv, id_field: id}\nvariants: {b/c: {}, c: {}}", "'a/b/c'.*once '/b/c' is added"),
        ("dataset: {path: r.csv, id_field: id}\nepochs: 2\nruns: [{run_id: 'a#2'}]", "once '#2' is added"),
        ("runs: [{run_id: 1}, {run_id: '1'}]", r"runs\[1\] has the id '1', as runs\[0\]"),
        ("runs: [{run_id: ''}]", r"runs\[0\]: a run id is empty"),
        ("runs: [{run_id: a, depend_on: [b]}]", "Did you mean 'depends_on'"),
        ("runs: [{run_id: a, config: 3}]", "config must be a RunInput or a mapping"),
        ("runs: [{run_id: a, metadata: {conflict_groups: gpu}}]", "conflict_groups must be a list"),
        ("dataset: {path: r.csv}\nvariants: {v: {agnet: a}}", "variant 'v': unknown key agnet"),
        ("dataset: {path: absent.csv}", "cannot read absent.csv"),
        ("datset: {path: r.csv}", "Did you mean 'dataset'"),
        ("epochs: 2\nruns: [{run_id: a}]", "repeat the rows of a `dataset`"),
        ("dataset: {path: r.csv}\nepochs: 1000000000", "epochs: .*100000"),
        ("imports: [a]", "Move it under `defaults`"),
        ("", "has no runs"),
    ],
)
def test_refusals(write, text, message):
    write("r.csv", "id\na\na/b\n")
    with pytest.raises(InputError, match=message):
        items_of(write("b.yaml", "defaults: {task: t}\n" + text))


def test_the_wrong_command_names_the_right_one(write):
    with pytest.raises(InputError, match=r"nexus run one\.yaml"):
        load_source(write("one.yaml", "task: t"))
    with pytest.raises(InputError, match=r"nexus run-batch b\.yaml"):
        RunInput.from_file(write("b.yaml", BATCH))


def test_a_generator_with_a_task_of_its_own(write, monkeypatch):
    monkeypatch.setenv("MODEL", "m")
    write("batch/neighbour.py", "PROMPT = '${HOME}'")
    text = """
        from neighbour import PROMPT
        from pydantic import BaseModel
        from nexus_temporal.agents.task import task
        from nexus_temporal.config.models import BatchItem, RunInput

        batch_config = {"max_concurrent": 2, "max_cost": 1}

        class Empty(BaseModel): ...

        @task
        async def generated_task(input: Empty): ...

        def generate_configs():
            config = {"task": "generated_task", "agent_config": {"user_prompt": PROMPT},
                      "openai_clients": {"default": {"model": "${oc.env:MODEL}"}}}
            yield BatchItem(run_id="a", config=RunInput(**config))
            yield {"run_id": 2, "config": config}
    """
    source = load_source(write("batch/own_task.py", text), ["batch_config.max_cost=3", "limits.max_steps=9"])
    first, second = source.items
    assert (source.batch_config.max_concurrent, source.batch_config.max_cost) == (2, 3)
    assert (second.run_id, second.config) == ("2", first.config)
    assert (first.config.imports, first.config.limits.max_steps) == (["own_task"], 9)
    assert first.config.agent_config == {"user_prompt": "${HOME}"}
    assert first.config.openai_clients["default"].model == "m"
    assert sys.modules["own_task"].PROMPT == "${HOME}"


def test_a_generator_that_registers_nothing_is_not_needed_by_workers(write):
    path = write(
        "plain-items.py", "def generate_configs(): return [{'run_id': 'a', 'config': {'task': 't'}}]"
    )
    assert items_of(path)["a"].config.imports == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def generate_configs():\n    yield 1 / 0", "line 2: ZeroDivisionError"),
        ("\nimport absent_module", "line 2: ModuleNotFoundError"),
        ("\ndef (", "SyntaxError.*line 2"),
        ("def generate_configs(): yield 3", "item 1 is a int"),
        ("def generate_configs(): pass", "gave a NoneType"),
        ("def generate_configs(): return []", "no items"),
        ("", "needs a function generate_configs"),
    ],
)
def test_a_faulty_generator(write, text, message):
    try:
        with pytest.raises(InputError, match=rf"^faulty\.py.*{message}"):
            items_of(write("faulty.py", text))
    finally:
        sys.modules.pop("faulty", None)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.permutations(range(8)), st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7))))
def test_order_always_takes_the_first_run_that_is_ready(ids, edges):
    needs = {str(n): [str(a) for a, b in edges if a < b == n] for n in ids}
    expected = []
    for _ in ids:
        expected.append(next(n for n in needs if n not in expected and set(needs[n]) <= set(expected)))
    assert order(needs) == expected


def test_order_of_a_long_chain_on_a_known_run():
    chain = {str(n): [str(n + 1)] for n in range(20_000)}
    assert order(chain, known={"20000"}) == list(reversed(chain))


def test_order_refuses_cycles_and_unknown_runs():
    with pytest.raises(InputError, match="cycle: 'a' -> 'b' -> 'a'"):
        order({"x": ["a"], "a": ["ok", "b"], "b": ["a"], "ok": []})
    with pytest.raises(InputError, match=r"'b' depends on 'frist'.*Did you mean 'first'"):
        order({"first": [], "b": ["frist"]})


@pytest.mark.parametrize(
    ("bad", "message"), [("", "empty"), ("a", "1 and 6"), ("\0", "NUL"), ("\ud800", "half")]
)
def test_only_these_ids_are_refused(bad, message):
    check_ids(valid := ["a", "A", " ", "../x", "\u2028"])
    with pytest.raises(InputError, match=message):
        check_ids([*valid, bad])
