"""A run's page, in headless Chromium."""

import asyncio

import pytest
from browsing import HOSTILE, chromium, watched
from helpers import call, check, leaf, loop, ret, treadle, var, write
from playwright.sync_api import expect

from treadle import Store, tool
from treadle.engine.data.table import Table
from treadle.serving.viewer import text
from treadle.serving.viewer.page import render
from treadle.serving.viewer.values import opened


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def view(browser, tmp_path):
    """Opens a stored run's page, with no network."""
    target = tmp_path / "run.html"
    with watched(browser, lambda url: url.startswith(target.as_uri()), offline=True) as page:

        def show(run_id, step=""):
            with Store() as store:
                target.write_text(render(store.history(run_id)), "utf-8")
            page.goto(f"{target.as_uri()}#{step}")
            return page

        yield show


def test_a_users_text_stays_text(scripted, view):
    runtime = scripted([leaf(f"Say {HOSTILE}", ["text"]), ret("answer")], [HOSTILE])
    runtime.run(HOSTILE, inputs={"text": HOSTILE}, id=HOSTILE)
    page = view(HOSTILE)
    assert page.text_content("#title") == HOSTILE and page.locator("img").count() == 0
    page.click(".prompt summary >> nth=1")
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

    runtime, program = scripted(tools=[weigh]), [loop("xs", call("weigh", n=var("item")))]
    runtime.run(program=program, inputs={"xs": list(range(10_000))}, id="job", limits={"tool_calls": 20_000})
    page = view("job")
    assert page.locator(".row").count() < 200
    page.click("text=9,900 more…")
    assert page.locator("text=item 199").count() == 1
    page.click("#timeline", position={"x": 600, "y": 30})
    assert "call weigh" in page.text_content("#detail h2") and page.locator(".row.chosen").is_visible()
    page.check("#troubled")
    page.click(".label >> nth=2")
    assert page.locator(".row").count() == 3 and "the scale slipped" in page.text_content("#detail")
    assert "retry 0:8765/0@1" in (shown := text.tree(runtime.store.history("job"), False)) and shown.count("\n") < 50


def test_a_failed_run_opens_on_its_whole_row_and_a_skipped_item_is_no_error(scripted, view):
    rows = [{"amount": n - 120, "id": 2**70 + n, "note": f"{'long ' * 2000}end {n}"} for n in range(130)]
    program = [loop("rows", [check("item > -5 and item < 1", "too far"), write("1 / item")], field="amount")]
    assert scripted().run(program=program, inputs={"rows": rows}, id="job").status == "failed"
    page = view("job")
    expect(page.locator(".row.chosen")).to_have_attribute("title", "0:120/1")
    assert "ZeroDivisionError" in page.text_content("#detail")
    assert page.locator(".failing td").all_text_contents() == ["0", str(2**70 + 120), f'"{rows[120]["note"]}"']
    assert page.get_attribute(".row[title='0:101']", "data-state") == "skipped"
    page.check("#troubled")
    assert page.locator(".row .path").all_text_contents() == ["0", "0:120", "0:120/1"]


def test_a_large_value_opens_and_a_deep_change_is_shown(scripted, view):
    orders = [{"id": n, "lines": [{"price": n}]} for n in range(500)]
    mended = "[dict(o, lines=[{'price': -1}]) if o['id'] == 321 else o for o in rows]"
    program = [write("orders", "rows"), write(mended, "rows"), ret("1")]
    scripted().run(program=program, inputs={"orders": orders}, id="job")
    page = view("job", "1")
    assert page.inner_text(".change") == "rows[321].lines[0].price\n321 → -1"
    page.click("#variables summary >> nth=0")
    for last in ("199", "399", "499"):
        expect(page.locator(".grid tr:last-child td:first-child")).to_have_text(last)
        page.locator("#variables .scroll").evaluate("box => box.scrollTop = box.scrollHeight")


def test_evidence_is_highlighted_in_its_document(scripted, view):
    bill = f"😀 {HOSTILE}\nFrom Alder Roofing.\n{'Terms apply. ' * 400}\nTotal: $1,240.50"
    fields = {"seller": {"type": "string"}, "total": {"type": "number"}}
    program = [leaf("Read the bill", ["bill"], {"type": "object", "properties": fields, "required": list(fields)})]
    runtime = scripted(answers=[{"seller": "Alder Roofing", "total": 1240.5}])
    runtime.run(program=program, inputs={"bill": bill}, evidence=True, id="job")
    page = view("job")
    marks = page.locator("#evidence mark").evaluate_all("marks => marks.map(mark => [mark.title, mark.textContent])")
    assert marks == [["seller", "Alder Roofing"], ["total", "1,240.50"]]
    shown = page.text_content("#evidence pre")
    assert shown.startswith(bill[:200]) and "[…]" in shown and page.locator("img").count() == 0


def test_a_table_among_a_calls_arguments_is_cut_short():
    entry, size = opened({"rows": Table.of_rows([{"n": n} for n in range(5000)]), "to": "Ann"}, 1000)
    assert entry["cut"] and '"n": 7' in entry["text"] and size < 3000


def test_the_costliest_step_stands_out_and_its_details_stay_in_view_when_narrow(scripted, view):
    @tool(repeatable=True)
    async def nap(seconds: float) -> None:
        await asyncio.sleep(seconds)

    program = [*[write("n")] * 40, call("nap", seconds=0.5), leaf("Is it?", returns="boolean")]
    result = scripted(answers=[True], tools=[nap]).run(program=program, inputs={"n": 1}, id="job")
    page, usage = view("job"), result.usage
    assert page.locator(".row[title='40'] .seconds.costly").count() == 1
    assert page.locator(".row[title='39'] .costly").count() == 0
    tokens = usage.prompt_tokens - usage.cached_tokens + usage.decoded_tokens
    assert page.text_content(".row[title='41'] .computed.costly") == f"{tokens:,}"
    page.set_viewport_size({"width": 380, "height": 700})
    page.click(".row[title='40'] .label")
    expect(page.locator("#detail h2")).to_be_in_viewport(ratio=1)
    assert page.locator(".row.chosen").bounding_box()["y"] < page.locator("#detail").bounding_box()["y"] - 20
    assert page.url.endswith("#40") and page.evaluate("document.documentElement.scrollWidth") == 380
    page.keyboard.press("ArrowDown")
    assert "Is it?" in page.text_content("#detail h2")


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
