"""The page, in headless Chromium."""

import os
import shutil

import pytest
from helpers import call, leaf, loop, ret, treadle, var
from playwright.sync_api import sync_playwright

from treadle import tool

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- $data & \u2028'


@pytest.fixture
def view(tmp_path):
    """Opens a stored run's page, and afterwards checks that it logged no error and asked for nothing."""
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    problems, target = [], tmp_path / "run.html"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(offline=True)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == target.as_uri() or problems.append(request.url))

        def show(run_id):
            assert treadle("show", run_id, "--html", target).returncode == 0
            page.goto(target.as_uri())
            return page

        yield show
    assert not problems


def test_a_users_text_stays_text(scripted, view):
    runtime = scripted([leaf(f"Say {HOSTILE}", ["text"]), ret("answer")], [HOSTILE])
    runtime.run(HOSTILE, inputs={"text": HOSTILE}, id=HOSTILE)
    page = view(HOSTILE)
    assert page.text_content("#title") == HOSTILE and page.locator("img").count() == 0
    page.click("summary >> nth=1")
    assert page.text_content("details[open] pre") == runtime.engine.prompts[1]
    assert "onerror" in page.text_content("#detail ins") and "decoded" in page.text_content("#usage")


def test_ten_thousand_items_draw_few_rows_and_the_failure_can_be_found(scripted, view):
    seen = set()

    @tool(repeatable=True)
    async def weigh(n: int) -> int:
        if n == 8765 and n not in seen:
            seen.add(n)
            raise OSError("the scale slipped")
        return n

    program = [loop("xs", call("weigh", n=var("item")))]
    scripted(tools=[weigh]).run(
        program=program, inputs={"xs": list(range(10_000))}, id="job", limits={"tool_calls": 20_000}
    )
    page = view("job")
    assert page.locator(".row").count() < 200
    page.click("text=9900 more…")
    assert page.locator("text=item 199").count() == 1
    page.click("#timeline", position={"x": 600, "y": 30})
    assert "call weigh" in page.text_content("#detail h2") and page.locator(".row.chosen").is_visible()
    page.check("#troubled")
    page.click(".label >> nth=2")
    assert page.locator(".row").count() == 3 and "the scale slipped" in page.text_content("#detail")
    assert "retry 0:8765/0@1" in (text := treadle("show", "job").stdout) and text.count("\n") < 50


def test_it_replaces_only_its_own_pages(scripted, tmp_path, store):
    scripted().run(program=[ret("1")], id="job")
    assert [treadle("show", "job", "--html", tmp_path / "a.html").returncode for _ in range(2)] == [0, 0]
    assert "not one of Treadle's pages" in treadle("show", "job", "--html", store).stderr


def test_a_round_shows_its_difference(scripted, view):
    edits = [
        {
            "hypothesis": "The red valve.",
            "conclusion": "extend",
            "text": "The red valve leaks.",
            "doubts": ["The red one?"],
        },
        {
            "hypothesis": None,
            "conclusion": "replace",
            "evidence": "Dry.",
            "text": "The blue valve leaks.",
            "closed": [1],
            "is_finished": False,
        },
    ]
    scripted(edits).reason("Which valve leaks?", rounds=2, id="job")
    page = view("job")
    page.click(".label >> nth=1")
    row = page.locator("tr", has_text="stable_conclusion")
    assert (row.locator("del").text_content(), row.locator("ins").text_content()) == ("red", "blue")
