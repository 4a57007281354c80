import http.client
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from nexus_temporal.errors import InputError
from nexus_temporal.journal.step import Waiting
from nexus_temporal.results.view.server import ViewServer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<script>document.title = 'ran'</script><img src=x> &amp; #?=/"


@pytest.fixture
def server(batch):
    with ViewServer(batch.path) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, server):
    """Fails the test on a script's error, a breach of the CSP, or a request to anywhere else."""
    with browser.new_page() as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
        yield page
        assert not problems


def request(server, path, method="GET", prefix=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request(method, (server.prefix if prefix is None else prefix) + path, headers=headers)
    with connection.getresponse() as response:
        return response


def test_the_server_only_reads_and_only_for_this_machine(server):
    assert server.server_address[0] == "127.0.0.1"
    assert "default-src 'none'" in request(server, "/").headers["Content-Security-Policy"]
    assert request(server, "/api/summary", Host="localhost:9000").status == 200
    assert request(server, "/api/summary", Host="localhost.example").status == 403
    assert request(server, "/api/summary", prefix="").status == 403
    assert request(server, "/api/summary", prefix="/" + "x" * 16).status == 403
    assert request(server, "/api/runs", "POST").status == 501
    assert request(server, "/../server.py").status == 404


@pytest.mark.parametrize("query", ["runs?sort=config", "runs?page=x", "run?run=none", "summary?by=x", "step"])
def test_a_bad_question_gets_an_answer(server, query):
    assert request(server, f"/api/{query}").status == 400


def test_an_open_view_leaves_the_file_whole_when_the_batch_ends(batch, server):
    batch.run("a")
    assert request(server, "/api/version").status == request(server, "/api/summary").status == 200
    batch.db.close()
    assert [path.name for path in batch.path.parent.iterdir()] == ["results.db"]


def test_a_port_in_use_is_named(batch, server):
    with pytest.raises(InputError, match="Give --port another"):
        ViewServer(batch.path, server.server_address[1])


def test_runs_are_filtered_sorted_and_paged(batch, server, page):
    for index in range(60):
        batch.run(f"q{index}", reward=index / 100, variant="ab"[index % 2], sample_id=str(index // 2))
    batch.run("broken", "failed", failure_kind="endpoint", error="EndpointError: HTTP 500")
    page.goto(server.url)
    rows = page.locator("[data-row]")
    expect(page.get_by_text("Left out: 1 lost to the endpoint")).to_be_visible()
    expect(page.get_by_role("img", name="Reward")).to_be_visible()
    expect(page.get_by_role("img", name="Progress")).to_be_visible()
    expect(page.get_by_text("+0.010")).to_be_visible()
    page.keyboard.press("]")
    expect(rows).to_have_count(11)
    page.get_by_role("button", name="reward").click()
    expect(rows.first).to_have_text("q0")
    page.get_by_role("button", name="reward").click()
    expect(rows.first).to_have_text("q59")
    page.get_by_role("button", name="failed").click()
    expect(rows).to_have_text(["broken"])


def test_a_run_is_found_and_read_by_keyboard(batch, server, page):
    batch.run("other")
    batch.run("q1", reward=1, attempt=2, depends_on=["other"]).solve(replayed=True)
    batch.run(
        "q2", "running", waiting=[Waiting("approval", "send", "key", {"to": 2**63 - 1, "text": "\u202e"})]
    )
    page.goto(server.url)
    expect(page.locator("[data-row]")).to_have_count(3)
    page.keyboard.type("/q")
    expect(page.locator("[data-row]")).to_have_text(["q1", "q2"])
    page.keyboard.type("\n\n")
    expect(page.locator(".message").last).to_contain_text("It is 42.")
    expect(page.get_by_role("link", name="other")).to_be_visible()
    page.keyboard.press("2")
    expect(page.locator(".bar.replayed")).to_have_count(2)
    page.keyboard.type("jjjj\n")
    expect(page.locator("[open] .whole")).to_contain_text('"expression": "6 * 7"')
    page.keyboard.press("3")
    expect(page.get_by_text("KeyError: 'answer'")).to_be_visible()
    page.keyboard.press("]")
    expect(page.get_by_text(f"nexus approve -d {batch.path} q2")).to_be_visible()
    expect(page.locator(".notice pre")).to_contain_text('"to": 9223372036854775807, "text": "\\u202e"')
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="q2")).to_be_focused()


def test_the_page_follows_the_batch_and_keeps_its_place(batch, server, page):
    batch.run("a", "running")
    page.goto(server.url)
    page.get_by_role("link", name="a", exact=True).focus()
    batch.run("b", reward=0.25)
    expect(page.locator(".tile").nth(1)).to_contain_text("0.250")
    expect(page.locator("[data-row]")).to_have_text(["a", "b"])
    expect(page.locator("[data-row]").first).to_be_focused()


def test_markup_stays_text(batch, server, page):
    batch.run(MARKUP, "failed", error=MARKUP, variant=MARKUP, metadata={"k": MARKUP}).solve(
        MARKUP, MARKUP
    ).log(MARKUP)
    page.goto(server.url)
    page.locator("[data-row]").click()
    for tab in ("transcript", "timeline", "attempts", "data", "logs"):
        page.get_by_role("link", name=tab).click()
        expect(page.locator("[aria-current]")).to_have_text(tab)
        expect(page.locator(".tabs + div")).to_contain_text(MARKUP)
        expect(page.locator("main script, main img")).to_have_count(0)
