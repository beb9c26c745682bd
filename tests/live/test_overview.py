"""The Volcano page of Airflow's menu, in Chromium, on the scripted week and a few made-up gangs."""

import re
from urllib.parse import quote

import httpx
import pytest

from airflow_volcano import compat
from tests.live.api_server import api_server
from tests.live.browser import PATIENCE_MS, chromium, expect
from tests.live.scene import PATIENCE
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
        page.add_init_script(f"localStorage.setItem('token', '{token}')")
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
    assert [(state, task, size, place) for state, task, size, _, place, _ in rows] == [
        ("Trouble", "vision/broken", "1 pod · 8 GPU", ""),
        ("Waiting", "llm/first [3]", "2 pods · 16 GPU", "1"),
        ("Waiting", "llm/second", "4 pods · 32 GPU", "2"),
        ("Running", "llm/pretrain", "15 pods · 120 GPU", ""),
    ]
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
            "43833% on failed tries",
            "104 failed",
            "1 min 0 sworst 15 min 0 s",
            "11 h 0 min down",
        ]
    )
    expect(page.locator("#rows td:nth-child(3)")).to_have_text(["88", "21.5"])
    labels = [bar.get_attribute("aria-label") for bar in page.locator(".bars > div").all()]
    assert sum(float(label.split()[2]) for label in labels) == pytest.approx(109.5, abs=0.4)
    expect(page.locator("#notes")).to_contain_text("1 job not seen to end")
    assert not page.evaluate(too_wide)

    press(page, "Nodes to repair")
    expect(page.locator("#rows td:first-child")).to_have_text(["gpu-7", "gpu-3"])
    press(page, "30 days")
    expect(page.locator("#totals dd").first).to_contain_text("210")
    expect(page.get_by_role("button", name="30 days")).to_be_focused()


def test_in_a_window_of_800_px_no_column_is_cut_or_out_of_sight(open_as):
    page = open_as("admin", viewport={"width": 736, "height": 800})  # Airflow's menu takes the rest.
    cut = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).map(node => node.innerText)"
    for view, main in (("Now", "#now"), ("History", "#past")):
        press(page, view)
        expect(page.locator(f"{main} td").first).to_be_visible()
        assert page.locator(main).locator(".wide, td").evaluate_all(cut) == []


def test_a_user_who_may_read_one_dag_of_two_sees_nothing_of_the_other(airflow, open_as):
    page = open_as("llm")
    expect(page.locator("#counts dd")).to_have_text(["0", "2", "1"])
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
    expect(page.get_by_role("status")).to_contain_text("No Volcano task has ended in the last 7 days")


@pytest.mark.parametrize("path", ["now", "history"])
def test_the_data_needs_a_login_and_the_right_to_read_tasks(airflow, path):
    with httpx.Client(base_url=f"{airflow.url}/volcano-overview", timeout=PATIENCE, trust_env=False) as http:
        nobody = {"Authorization": f"Bearer {token_of(airflow, 'nobody')}"}
        assert [http.get(path).status_code, http.get(path, headers=nobody).status_code] == [401, 403]
