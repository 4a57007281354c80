"""`nexus run` at a terminal, with its stdout redirected."""

import json
import os
import select
import subprocess
import sys

import pytest

from tests.project import until
from tests.steering.configs import DB, calling, chat, defaults, of

PROMPT = "new arguments as JSON: "


class Terminal:
    def __init__(self, project, *arguments):
        self._screen, device = os.openpty()
        self._shown = b""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "nexus_temporal", *arguments],
            cwd=project.folder,
            env=project.env,
            stdin=device,
            stdout=subprocess.PIPE,
            stderr=device,
        )
        self._device = device

    @property
    def text(self):
        while select.select([self._screen], [], [], 0)[0]:
            self._shown += os.read(self._screen, 65536)
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def shows(self, text, times=1):
        until(lambda: self.text.count(text) >= times or self.process.poll() is not None, 30)
        assert self.text.count(text) == times

    def type(self, line):
        os.write(self._screen, f"{line}\n".encode())

    def answer(self, nth, line):
        self.shows(PROMPT, nth)
        self.type(line)

    def output(self):
        until(lambda: self.text and self.process.poll() is not None)
        assert self.process.returncode == 0, self.text
        return json.loads(self.process.stdout.read())

    def close(self):
        print(self.text)  # pytest shows it if the test failed
        self.process.kill()
        self.process.communicate()
        os.close(self._screen)
        os.close(self._device)


@pytest.fixture
def run(shared, endpoint):
    opened = []

    def start(name, config):
        shared.write(f"{name}.yaml", defaults(endpoint) | config)
        opened.append(Terminal(shared, "run", f"{name}.yaml", *DB))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()


def test_the_trajectory_the_streamed_text_and_the_prompt_are_each_shown_once(run, shared, endpoint):
    reply = {"content": "Première moitié, " * 2 + "the end.", "pause": 0.3, **calling("wire", cents=5)}
    terminal = run("story", chat(reply))
    terminal.shows("\nPremière")
    assert endpoint.requests[-1].status is None  # the reply has not ended
    terminal.answer(1, "y")
    assert terminal.output()["agent_output"]["output"] == "wired 5"
    assert [line.split(":")[0] for line in terminal.text.splitlines()] == [
        "--> task chat",
        "chatting",
        "  --> agent tool_calling",
        "    --> model default",
        reply["content"],
        "    <-- model default",
        "    --> tool wire",
        'Allow wire({"cents"',
        "    <-- tool wire",
        "    --> model default",
        "wired 5",
        "    <-- model default",
        "  <-- agent tool_calling",
        "<-- task chat",
    ]
    assert '    <-- model default: "wire({\\"cents\\": 5})"\n' in terminal.text


def test_a_structured_answer_streams_as_text(run, endpoint):
    text = 'Voilà "one" 😀 \\ and then some more'
    reply = {"pause": 0.1, "chunk_size": 5, **calling("final_answer", text=text)}
    terminal = run("typed", chat(reply, agent_config={"output_type": "tests.steering.tasks:Answer"}))
    terminal.shows("\nVoi")
    assert endpoint.requests[-1].status is None
    assert terminal.output()["agent_output"]["output"] == {"text": text}
    assert terminal.text.splitlines().count(text) == 1


def test_replies_that_stream_at_once_are_not_mixed(run, shared):
    shared.write("release", "")
    text = "abcdefghij" * 3
    terminal = run("pair", chat({"content": text, "pause": 0.05, "chunk_size": 3}, task="chat_and_hold"))
    terminal.output()
    lines = terminal.text.splitlines()
    assert "".join(line for line in lines if set(line) <= set(text)) == text * 2


def test_each_way_to_answer(run, shared):
    terminal = run("answers", of("wire_all", 1, 2, 3))
    terminal.type("y")  # too early to count
    terminal.answer(1, "what?")
    terminal.answer(2, "{broken")
    terminal.answer(3, '{"cents": 7}')
    terminal.answer(4, "n not today")
    terminal.shows(PROMPT, 5)
    until(lambda: shared.lines("answers.log"))
    assert terminal.text.endswith(PROMPT)
    shared.nexus("approve", *DB, "answers")
    rejected = "a person rejected the call of wire: not today"
    assert terminal.output()["task_output"] == ["wired 7", rejected, "wired 3"]
    assert "Traceback" not in terminal.text
