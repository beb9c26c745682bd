"""The Volcano page of Airflow's menu, in Chromium, on the scripted week and a few made-up gangs."""

import re
from datetime import datetime
from urllib.parse import quote
from zoneinfo import ZoneInfo

import httpx
import pytest

from airflow_volcano import compat
from airflow_volcano.diagnosis.wording import duration
from tests.live.api_server import api_server
from tests.live.browser import PATIENCE_MS, chromium, expect, out_of_sight
from tests.live.scene import PATIENCE
from tests.ui.live_gangs import LONG_NAME
from tests.ui.week import ODD_QUEUE, RUN_ID

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    if not compat.HAS_TABS:
        pytest.skip("Plugins can add a page from Airflow 3.1 on.")
    with api_server(tmp_path_factory.mktemp("overview"), "tests.ui.live_gangs") as airflow:
        yield airflow


@pytest.fixture(scope="module")
def browser(airflow):
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_as(airflow, browser):
    """Opens the page alone by default, since Airflow's own takes seconds to load."""

    def visit(user, path="/volcano-overview/page", **options):
        page = browser.new_page(base_url=airflow.url, **options)
        page.set_default_timeout(PATIENCE_MS)
        token = token_of(airflow, user)
        page.context.add_cookies([{"name": "_token", "value": token, "url": airflow.url}])
        page.goto(path)
        return page

    yield visit
    for context in browser.contexts:
        context.close()


def token_of(airflow, user):
    login = {"username": user, "password": airflow.password}
    answer = httpx.post(f"{airflow.url}/auth/token", json=login, timeout=PATIENCE, trust_env=False)
    return answer.json()["access_token"]


def press(page, name):
    page.get_by_role("button", name=name).press("Enter")


def test_the_menu_leads_to_the_gangs_with_trouble_first_and_each_row_to_its_task(open_as):
    page = open_as("admin", "/", color_scheme="dark")
    page.get_by_role("link", name="Volcano").click()
    frame = page.frame_locator("iframe[title=Volcano]")
    expect(frame.locator("h2").locator("visible=true")).to_have_text(["Queue research", f"Queue {ODD_QUEUE}"])
    expect(frame.locator("html")).to_have_class("dark")
    research = frame.locator("#queues section").first
    expect(research.locator(".use p").first).to_have_text("GPU120 of 128")
    rows = [row.locator("td").all_inner_texts() for row in research.locator("tbody tr").all()]
    assert [(state, task, size, place) for state, task, size, _, _, place, _ in rows] == [
        ("Trouble", f"vision/broken\n{RUN_ID}", "1 pod · 8 GPU", ""),
        ("Can't start", f"vision/{LONG_NAME}\n{RUN_ID}", "32 pods · 256 GPU", ""),
        ("Recovering", f"vision/down\n{RUN_ID}", "2 pods · 16 GPU", ""),
        ("Waiting", f"llm/first [3]\n{RUN_ID}", "2 pods · 16 GPU", "1"),
        ("Waiting", f"llm/second\n{RUN_ID}", "4 pods · 32 GPU", "2"),
        ("Running", f"llm/pretrain\n{RUN_ID}", "15 pods · 120 GPU", ""),
        ("Running", f"vision/up\n{RUN_ID}", "2 pods · 16 GPU", ""),
    ]
    assert [row[3] for row in rows if row[3]] == ["25% · about 4 h 10 min left"]
    assert rows[-1][-1] == "↻ 1 recovery. Last fault: node-lost on gpu-5"
    expect(frame.locator("#counts dd")).to_have_text(["2", "1", "2", "3"])
    expect(frame.get_by_role("row").last).to_contain_text("1 pod · 8 Ascend910")
    assert rows[0][-1].startswith("<img src=x")
    expect(frame.locator("img, b")).to_have_count(0)

    frame.get_by_role("link", name="llm/first").press("Enter")
    task = f"/dags/llm/runs/{quote(RUN_ID)}/tasks/first/mapped/3/plugin/volcano"
    expect(page).to_have_url(re.compile(f"{re.escape(task)}$"))
    expect(page.locator("iframe[src*=volcano-overview]")).to_have_count(0)


def test_the_history_shows_the_weeks_sums_to_the_keyboard_in_a_narrow_window(open_as):
    page = open_as("admin", viewport={"width": 420, "height": 800})
    too_wide = "document.documentElement.scrollWidth > innerWidth"
    expect(page.locator("#now")).to_be_visible()
    assert not page.evaluate(too_wide)
    press(page, "History")
    # The sums are worked out in tests/store/test_usage.py.
    expect(page.locator("#totals dd")).to_have_text(
        [
            "11033% on failed tries",
            "4of 16 measured",
            "43833% on failed tries",
            "104 failed",
            "60 sworst 15 min",
            "11 h down",
        ]
    )
    expect(page.locator("#rows td:nth-child(3)")).to_have_text(["88", "21.5"])
    expect(page.locator("#rows td:nth-child(5)")).to_have_text(["4", "unknown"])
    labels = [bar.get_attribute("aria-label") for bar in page.locator(".bars > div").all()]
    assert sum(float(label.split()[2]) for label in labels) == pytest.approx(109.5, abs=0.4)
    expect(page.locator("#notes")).to_contain_text("1 job whose end is unknown")
    assert not page.evaluate(too_wide)

    press(page, "Nodes to repair")
    expect(page.locator("#rows td:first-child")).to_have_text(["gpu-7", "gpu-3"])
    press(page, "30 days")
    expect(page.locator("#totals dd").first).to_contain_text("210")
    expect(page.get_by_role("button", name="30 days")).to_be_focused()


def test_the_chosen_history_outlives_a_reload_and_a_visit_to_one_of_its_rows(open_as):
    page = open_as("admin", "/plugin/volcano-overview")
    frame, chosen = page.frame_locator("iframe[title=Volcano]"), ["History", "30 days", "By task"]
    for name in chosen:
        press(frame, name)
    expect(page).to_have_url(re.compile(r"\?view=history&days=30&by=task$"))
    page.reload()
    expect(frame.locator("[aria-pressed=true]")).to_have_text(chosen)

    frame.get_by_role("link", name="vision/old").click()
    expect(page.locator("iframe[title=Volcano]")).to_have_count(0)
    page.go_back()
    expect(frame.get_by_role("link", name="vision/old")).to_be_visible()
    expect(frame.locator("[aria-pressed=true]")).to_have_text(chosen)


def test_an_address_with_unknown_choices_gives_the_usual_ones(open_as):
    page = open_as("admin", "/volcano-overview/page?view=history&days=1e9&by=constructor")
    expect(page.locator("[aria-pressed=true]")).to_have_text(["History", "7 days", "By DAG"])


def test_the_history_says_that_it_lacks_a_deleted_dag_only_if_that_ran_in_the_period(open_as):
    page = open_as("admin", "/volcano-overview/page?view=history&days=90")
    expect(page.locator("#notes")).to_contain_text("Not counted: DAGs that have been deleted")
    expect(page.locator("#rows td:first-child")).to_have_text(["vision", "llm"])
    press(page, "30 days")
    expect(page.locator("#notes")).not_to_contain_text("deleted")


def test_one_power_cut_is_one_fault_and_its_time_follows_airflows_time_zone(open_as):
    page = open_as("admin", "/plugin/volcano-overview?view=history&days=90&by=node", timezone_id="UTC")
    row = page.frame_locator("iframe[title=Volcano]").get_by_role("row").filter(has_text="gpu-9")
    expect(row).to_contain_text("UTC")
    _, faults, when, causes = row.locator("td").all_inner_texts()
    assert (faults, causes) == ("1", "node-lost (1)")

    if not (zones := page.get_by_text("+00:00", exact=True)).count():  # Airflow 3.1 has it in a menu.
        page.get_by_role("button", name="User").click()
        zones = page.get_by_role("menuitem", name="Timezone")
    zones.click()
    page.get_by_role("dialog").get_by_role("combobox").fill("Asia/Tokyo")
    page.get_by_role("option", name="Asia/Tokyo").click()
    there = datetime.fromisoformat(when.replace(" UTC", "+00:00")).astimezone(ZoneInfo("Asia/Tokyo"))
    # The open dialog hides the frame from a search by role.
    expect(page.frame_locator("iframe[title=Volcano]").locator("#rows")).to_contain_text(
        f"{there:%Y-%m-%d %H:%M:%S} GMT+9"
    )


def test_the_page_writes_a_duration_as_the_command_does(open_as):
    waits = [0, 0.5, 119.4, 119.5, 125, 3599.6, 3601, 17_880, 86_399, 90_000, 40 * 86_400]
    page = open_as("admin")

    def with_these_waits(route):
        answer = route.fetch().json()
        answer["by"]["dag"] = [answer["total"] | {"worst_wait_seconds": wait} for wait in waits]
        route.fulfill(json=answer)

    page.route("**/history?*", with_these_waits)
    press(page, "History")
    expect(page.locator("#rows td:nth-child(9)")).to_have_text([duration(wait) for wait in waits])
    assert duration(17_880) == "4 h 58 min"


@pytest.mark.parametrize("width", [704, 1120])  # Airflow's menu takes another 64 px.
def test_neither_a_long_name_nor_a_narrow_window_puts_a_figure_out_of_sight(open_as, width):
    path = "/volcano-overview/page?view=history&days=90&by=task"
    page = open_as("admin", path, viewport={"width": width, "height": 800})
    for view, main in (("History", "#past"), ("Now", "#now")):
        press(page, view)
        expect(page.locator(main).get_by_role("link", name=LONG_NAME)).to_be_visible()
        assert out_of_sight(page.locator(main)) == []


@pytest.mark.parametrize(
    ("path", "data"),
    [("/volcano-overview/page", "**/now"), (f"/volcano/tab/llm/pretrain/-1/{quote(RUN_ID)}", "**/view/**")],
    ids=["page", "tab"],
)
def test_a_request_that_hangs_is_owned_up_to_and_made_again(open_as, path, data):
    page = open_as("admin", "about:blank")
    page.clock.install()
    page.goto(path)
    expect(page.locator("main").first).to_be_visible()
    with page.expect_request(data):
        page.route(data, lambda route: None, times=1)
    page.clock.fast_forward("00:10")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"slow to answer.* is from \d{4}-"))
    page.clock.fast_forward("00:50")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_user_who_may_read_one_dag_of_two_sees_nothing_of_the_other(airflow, open_as):
    page = open_as("llm")
    expect(page.locator("#counts dd")).to_have_text(["0", "0", "2", "1"])
    expect(page.locator("#queues h2")).to_have_text(["Queue research"])
    press(page, "History")
    expect(page.locator("#totals dd").first).to_have_text("8823% on failed tries")
    login = {"Authorization": f"Bearer {token_of(airflow, 'llm')}"}
    for path in ("now", "history?days=30"):
        sent = page.request.get(f"/volcano-overview/{path}", headers=login).text()
        assert "llm" in sent
        assert not [word for word in ("vision", "gpu-3", "hardware-fault") if word in sent]


def test_with_nothing_to_show_it_says_what_would_appear(open_as):
    page = open_as("newcomer")
    expect(page.get_by_role("status")).to_contain_text("No Volcano job is running or waiting")
    press(page, "History")
    expect(page.get_by_role("status")).to_contain_text("No Volcano task has run in the last 7 days")


@pytest.mark.parametrize("path", ["now", "history"])
def test_the_data_needs_a_login_and_the_right_to_read_tasks(airflow, path):
    with httpx.Client(base_url=f"{airflow.url}/volcano-overview", timeout=PATIENCE, trust_env=False) as http:
        nobody = {"Authorization": f"Bearer {token_of(airflow, 'nobody')}"}
        assert [http.get(path).status_code, http.get(path, headers=nobody).status_code] == [401, 403]
