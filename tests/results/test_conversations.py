from nexus_temporal.results.database import transaction
from nexus_temporal.results.journal import entries
from nexus_temporal.results.reading.conversations import conversations
from tests.results.builder import assistant, result, user


def read(batch):
    return conversations(batch.db, entries(batch.db, "a", 1))


def texts(batch):
    return [[message.error or message.text for message in c.messages] for c in read(batch)]


def test_each_message_is_shown_once(batch):
    batch.run("a").solve("Q", "A")
    assert texts(batch) == [["Q", "", "42", "A"]]
    assert [message.step for message in read(batch)[0].messages] == [None, 1, None, 3]


def test_concurrent_agents_with_one_prompt_stay_apart(batch):
    run = batch.run("a")
    run.model([user("Q")], assistant("left"), span="1.1.1")
    run.model([user("Q")], assistant("right"), span="1.2.1")
    run.model([user("Q"), assistant("right"), user("R?")], assistant("R"), span="1.2.2")
    run.model([user("Q"), assistant("left"), user("L?")], assistant("L"), span="1.1.2")
    assert texts(batch) == [["Q", "left", "L?", "L"], ["Q", "right", "R?", "R"]]


def test_compaction_begins_a_conversation(batch):
    run = batch.run("a")
    run.model([user("rules"), user("Q")], assistant("long"))
    run.model([user("rules"), user("summary")], assistant("A"))
    assert texts(batch) == [["rules", "Q", "long"], ["rules", "summary", "A"]]


def test_a_reply_that_the_agent_trims_is_shown_as_it_came(batch):
    run = batch.run("a")
    run.model([user("Q")], assistant("<think>hm</think>A"))
    run.model([user("Q"), assistant("A"), user("Sure?")], assistant("Yes"))
    assert texts(batch) == [["Q", "<think>hm</think>A", "Sure?", "Yes"]]
    assert read(batch)[0].messages[1].resent_as == "A"


def test_a_failed_call_and_its_repeat_are_one_conversation(batch):
    run = batch.run("a")
    run.model([user("Q")], None, error="down")
    run.model([user("Q")], assistant("A"))
    assert texts(batch) == [["Q", "RuntimeError: down", "A"]]


def test_a_failed_run_shows_the_tool_results_that_no_model_saw(batch):
    run = batch.run("a", "failed")
    run.model([user("Q")], assistant(read="{}", send="{not json"))
    run.step("tool", "send", error="refused")
    run.step("tool", "read", input={}, output={"rows": 2})
    assert texts(batch) == [["Q", "", '{"rows":2}', "RuntimeError: refused"]]


def test_rewriting_the_last_message_on_every_turn_stays_linear(batch):
    run, kept = batch.run("a"), ""
    with transaction(batch.db):
        for turn in range(1000):
            run.model([user(f"long {turn}")], assistant("ok"), after=kept)
            kept = batch.store([user(f"short {turn}")], kept)
    found = read(batch)
    assert sum(len(conversation.messages) for conversation in found) < 5000
    assert (found[-1].omitted, found[-1].omitted_from) == (998, 999)


def test_a_long_run_reads_each_stored_message_once(batch):
    run, prompt, queries = batch.run("a"), "", []
    with transaction(batch.db):
        for turn in range(500):
            added = [assistant(step="{}"), result("step", str(turn))] if turn else [user("Q")]
            prompt = run.model(added, assistant(step="{}"), after=prompt).input["messages"]
    batch.db.set_trace_callback(queries.append)
    (conversation,) = read(batch)
    assert len(conversation.messages) == 1000
    assert len(queries) < 1010
