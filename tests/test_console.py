"""The console in headless Chromium, and the routes behind it, against a server of the test's own."""

import base64
import json
import shlex
from contextlib import ExitStack
from itertools import pairwise

import pytest
from browsing import HOSTILE, chromium, watched
from helpers import call, loop, read, ret, value, var
from playwright.sync_api import expect
from test_server import Gate, program, serving

from treadle import tool


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser):
    """Starts a server, and gives its client and a page at its root."""
    with ExitStack() as stack:

        def start(*arguments, **options):
            client = stack.enter_context(serving(*arguments, **options))
            url = client.server.url
            page = stack.enter_context(watched(browser, lambda asked: asked.removeprefix("blob:").startswith(url)))
            page.goto(url)
            return client, page

        yield start


def test_from_the_key_to_the_answer_for_a_file(console):
    gate = Gate()
    steps = [call("wait"), read(None, sql="SELECT SUM(amount) FROM my_orders", into="total"), ret("total")]
    client, page = console(tools=[gate.tool], settings={"api_key": "secret"})
    page.fill("#key", "wrong")
    page.press("#key", "Enter")
    expect(page.locator("#key-problem")).to_contain_text("does not know")
    page.fill("#key", "secret")
    page.press("#key", "Enter")
    page.fill("#task", HOSTILE)
    table = b"region;amount\n" + b"North" * 20_000 + b";1,500\nSouth;2,250\nTotal;3,750\n"
    page.set_input_files("#file", {"name": "My orders.csv", "mimeType": "text/csv", "buffer": table})
    page.click("text=How to read it")
    page.select_option("[name=decimal]", ",")
    page.select_option("[name=totals]", "drop")
    page.select_option("#returns", "number")
    page.click("text=More options")
    page.fill("#program", "[")
    page.click("#start")
    expect(page.locator("#problem")).to_contain_text("The program is not JSON")
    page.fill("#program", json.dumps(steps))
    page.click("#start")

    running = page.locator(".row[data-state=running] .seconds")
    expect(running).not_to_have_text(running.text_content())
    page.click("#cancel")
    page.click("#resume")
    expect(page.locator("#status")).to_have_text("running")
    gate.open = True
    expect(page.locator("#answer")).to_have_text("3.75")
    assert "My orders.csv: " in page.text_content(".notes")
    assert page.text_content("#title") == page.text_content("#runs .name") == HOSTILE.strip()
    assert page.locator("img").count() == 0

    page.click(".row[title='1'] .label")
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("#detail h2")).to_contain_text("SELECT SUM")
    other.close()
    with page.expect_download() as saved:
        page.click("#result")
    assert json.loads(saved.value.path().read_text())["answer"] == 3.75
    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#delete")
    expect(page.locator("#runs")).to_have_text("There are no runs yet.")
    assert not page.context.cookies() and client.get("/v1/runs").status_code == 401


def test_every_waiting_call_is_shown_whole_and_decided_on(console):
    sent = []

    @tool(approval=True)
    def mail(to: list[str], account: int) -> None:
        sent.append(to)

    groups = [[f"user{g}.{n}@example.com" for n in range(250)] for g in range(16)]
    client, page = console(tools=[mail])
    body = program(loop("groups", call("mail", to=var("item"), account=2**64 + 1)), inputs={"groups": groups})
    client.post("/v1/runs", json={**body, "id": "a #b?"})
    page.click("#runs a")
    expect(page.locator(".call")).to_have_count(16)
    assert list(map(json.loads, page.locator(".call td").all_text_contents())) == [
        part for group in groups for part in (group, 2**64 + 1)
    ]
    page.uncheck("#all")
    expect(page.locator("#approve")).to_be_disabled()
    for number in (1, 2):
        page.check(f".call input >> nth={number}")
    page.click("#approve")
    expect(page.locator(".call")).to_have_count(14)
    assert sent == groups[1:3]
    stale = client.post("/v1/runs/a %23b%3F/approve", json={"at": ["0:0/0", "0:1/0"]})
    assert stale.status_code == 409 and "0:1/0" in stale.text
    page.fill("#reason", "too many")
    page.click("text=Refuse all 14")
    expect(page.locator("#failure")).to_contain_text("was refused: too many")
    assert sent == groups[1:3]


def test_another_sites_page_can_neither_use_nor_frame_the_console(browser):
    """The other site is a second server of the test's own."""
    with serving() as client, serving() as other, browser.new_context() as context:
        page, url = context.new_page(), client.server.url
        page.goto(f"{other.server.url}/health")
        send = "url => fetch(url, {method: 'POST', mode: 'no-cors'}).catch(() => null)"
        with page.expect_response(f"{url}/v1/runs/a/cancel") as refused:
            page.evaluate(send, f"{url}/v1/runs/a/cancel")
        assert refused.value.status == 403
        assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
        for headers, code in [
            ({"Origin": url, "Sec-Fetch-Site": "same-origin"}, 200),
            ({"Origin": other.server.url}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Host": "site.invalid", "Origin": "http://site.invalid", "Sec-Fetch-Site": "same-origin"}, 403),
        ]:
            assert [client.get(route, headers=headers).status_code for route in ("/", "/openapi.json", "/v1/runs")] == [
                code
            ] * 3


def test_the_description_lists_each_route_with_a_request_that_works(console):
    client, page = console(lambda _: value(True), lambda _: "Yes.", settings={"api_key": "secret"})
    page.click("#top >> text=API")
    examples = page.locator(".example").all_text_contents()
    contents = page.locator("nav a[href^='#']").count()
    page.click("text=openapi.json")
    routes = sum(map(len, json.loads(page.text_content("pre"))["paths"].values()))
    assert len(examples) == contents - 1 == routes
    for example in sorted(examples, key=lambda command: "DELETE" in command):
        words = shlex.split(example.replace("\\\n", "").replace("$TREADLE_API_KEY", "secret"))
        given = list(pairwise(words))
        headers = dict(text.split(": ") for flag, text in given if flag == "-H")
        url, options = next(word for word in words if word.startswith("http:")), dict(given)
        response = client.request(options.get("-X", "GET"), url, content=options.get("-d"), headers=headers)
        assert response.is_success or "has no call waiting" in response.text, example


def upload(name, data):
    return {"name": name, "data": base64.b64encode(data).decode()}


def test_uploads_that_cannot_be_read():
    with serving() as client:
        for given, problem in [
            ({"uploads": {"x": upload("../a.txt", b"a")}}, "without its folder"),
            ({"uploads": {"x": {"name": "a.txt", "data": "data:text/plain;base64,YQ=="}}}, "not base64"),
            ({"uploads": {"x": upload("a.txt", b"a")}, "inputs": {"x": 1}}, "both named x"),
            ({"uploads": {"x": upload("a.json", b"{")}}, "cannot read a.json: Expecting"),
        ]:
            response = client.post("/v1/runs", json=program(ret("x"), **given))
            assert response.status_code == 400 and problem in response.text
        assert client.get("/v1/runs").json() == {"data": []}
