"""The Volcano tab, the dashboard link and the connection form, in Chromium. One DAG run serves them all."""

import json
import re
import secrets
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
import yaml
from msgspec.structs import replace

from airflow_volcano import compat
from airflow_volcano.diagnosis.wording import duration
from airflow_volcano.lifecycle.records import JobUpdate
from airflow_volcano.store.packing import pack, unpack, view_key
from airflow_volcano.store.view import view_of
from tests.diagnosis.scene import Scene as MadeUpGang
from tests.diagnosis.scene import exited, running, shards
from tests.live.browser import PATIENCE_MS, chromium, expect, out_of_sight
from tests.live.rig import FINAL
from tests.live.scene import TASK, Scene, eventually
from tests.rig.cluster import fresh_name

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]

RUN_ID = "manual__2026-01-31T00:00:00+00:00"
MARKUP = "<img src=x onerror=document.title=1><b>bold</b></pre></script>"

DAG = """
from airflow_volcano import VolcanoJobOperator
from airflow_volcano.compat import DAG

with DAG({dag_id!r}, schedule=None, default_args={{"volcano_conn_id": {dag_id!r}}}):
    VolcanoJobOperator(task_id="gang", deferrable=True, **{gang!r})
    VolcanoJobOperator(task_id="waits", deferrable=True, **{waits!r})
    VolcanoJobOperator.partial(task_id="retried", retries=1, **{retried!r}).expand(replicas=[1, 3])
    VolcanoJobOperator(task_id="recovers", max_recoveries=1, recover_on_exit_code=75, **{recovers!r})
    VolcanoJobOperator(task_id="refused", image="busybox:1.36", queue_name="not-there")
    for name in ("red", "blue"):
        VolcanoJobOperator(task_id=name, deferrable=True, **{rival!r})
"""
POD_GROUP = """
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow_volcano import VolcanoPodGroup, compat

with compat.DAG({dag_id!r}, schedule=None), VolcanoPodGroup("gang", queue_name="not-there"):
    KubernetesPodOperator(task_id="rank", image="busybox:1.36", kubernetes_conn_id={conn_id!r})
"""
RANK_1_DIES = f"""echo "at work"
[ "$VC_TASK_INDEX" = 1 ] || await never
await end; echo '{MARKUP}'; echo "the key is $KEY"; exit 42
"""


@pytest.fixture(scope="module")
def show(stage):
    if not compat.HAS_TABS:
        pytest.skip("Plugins can add a tab from Airflow 3.1 on.")
    with Scene(stage, "ui") as scene:
        rest, secret = stage.rest, secrets.token_hex(12)
        rest.add_variable(key := f"api_key_{secrets.token_hex(4)}", secret)
        extra = {"kube_config_path": str(scene.proxy.kubeconfig), "namespace": scene.namespace}
        rest.add_connection(scene.dag_id, {**extra, "dashboard_url": "https://grafana.example/?job={name}"})
        gang = scene.arguments(RANK_1_DIES) | {"replicas": 3}
        gang["env_vars"]["KEY"] = f"{{{{ var.value.{key} }}}}"
        queue = scene.cluster.make_queue(capability={"cpu": "10m"})
        waits = scene.arguments() | {"queue_name": queue, "container_resources": {"cpu": "50m"}}
        retried = scene.arguments("exit $(( {{ ti.try_number }} == 1 ? 7 : 0 ))")
        del retried["replicas"]
        recovers = scene.arguments('[ "$AIRFLOW_VOLCANO_RECOVERY" = 1 ] || exit 75; sleep 2')
        recovers |= {"replicas": 1, "do_xcom_push": True}
        rival = scene.arguments("await never") | {"container_resources": {"cpu": "20m"}}
        rival["queue_name"] = scene.cluster.make_queue(capability={"cpu": "50m"})
        tasks = {"gang": gang, "waits": waits, "retried": retried, "recovers": recovers, "rival": rival}
        rest.add_dag(scene.dag_id, DAG.format(dag_id=scene.dag_id, **tasks))
        group_dag = f"{scene.dag_id}-group"
        rest.add_dag(group_dag, POD_GROUP.format(dag_id=group_dag, conn_id=scene.dag_id))
        eventually(lambda: rest.has_dag(scene.dag_id))
        run = rest.trigger(scene.dag_id, RUN_ID)
        yield SimpleNamespace(scene=scene, run=run, queue=queue, group_dag=group_dag)
        run.mark_run("failed")


@pytest.fixture(scope="module")
def page(stage):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1500, "height": 1100}, base_url=stage.airflow.url)
        page.set_default_timeout(PATIENCE_MS)
        page.goto("/")
        page.locator("input[name=username]").fill(stage.airflow.username)
        page.locator("input[name=password]").fill(stage.airflow.password)
        page.locator("[type=submit]").click()
        page.wait_for_url(lambda url: "login" not in url)
        yield page


def task_page(show, task_id, map_index=None):
    mapped = "" if map_index is None else f"/mapped/{map_index}"
    return f"/dags/{show.run.dag_id}/runs/{quote(RUN_ID)}/tasks/{task_id}{mapped}"


def open_tab(page, show, *task):
    page.goto(f"{task_page(show, *task)}/plugin/volcano")
    return page.frame_locator("iframe[title=Volcano]")


def open_alone(page, show, task_id, map_index=-1):
    """Without Airflow's page around it, which takes seconds to load."""
    page.goto(f"/volcano/tab/{show.run.dag_id}/{task_id}/{map_index}/{quote(RUN_ID)}")
    return page


def store_view(show, task_id, view, try_number=1, map_index=-1):
    task = f"/dags/{show.run.dag_id}/dagRuns/{quote(RUN_ID)}/taskInstances/{task_id}"
    entry = f"{task}/xcomEntries/{view_key(try_number)}"
    show.scene.rest.call("PATCH", entry, json={"value": view, "map_index": map_index})


@contextmanager
def narrow(page):
    """As wide as the tab is beside Airflow's grid, in a window of 768 px."""
    wide = page.viewport_size
    page.set_viewport_size({"width": 340, "height": 800})
    yield
    page.set_viewport_size(wide)


def figure(tab, name):
    return tab.locator("#figures div").filter(has_text=name).locator("dd")


def test_the_tab_follows_a_gang_to_its_failed_rank_and_outlives_the_job(show, page):
    name = eventually(lambda: show.run.xcom("gang", "job_name"))
    page.goto(f"{task_page(show, 'gang')}/details")
    # Airflow 3.4 has a link of that name in its menu too.
    link = page.locator("a[target=_blank]").filter(has_text="Dashboard")
    expect(link).to_have_attribute("href", f"https://grafana.example/?job={name}")

    page.locator("a[href$='plugin/volcano']").click()
    tab = page.frame_locator("iframe[title=Volcano]")
    expect(tab.locator("#fates")).to_have_text("3 running")
    show.scene.release()
    expect(tab.locator("#title")).to_have_text(f"Failed{show.scene.namespace}/{name}")

    eventually(lambda: show.run.status("gang").state in FINAL)
    assert show.scene.cluster.get("jobs", name, show.scene.namespace) is None
    tab = open_alone(page, show, "gang")
    expect(tab.locator("#fates")).to_have_text("1 failed2 stopped")
    pod, _, node, exit_code, _ = tab.locator("#pods tr.first td").all_inner_texts()
    assert (pod.removesuffix("failed first")[-8:], exit_code) == ("-1rank 1", "42")
    expect(tab.locator("#cause strong").first).to_contain_text("Rank 1 failed first.")
    with narrow(page):
        assert out_of_sight(tab) == []
    expect(tab.locator("#cause")).to_contain_text(f"on node {node}")
    expect(tab.locator("#cause")).to_contain_text("What to try:")
    expect(tab.locator("#cause pre")).to_contain_text(MARKUP)
    assert tab.locator("img, #cause b").count() == 0
    expect(tab.locator("#cause pre")).to_contain_text("the key is ***")


def test_the_tab_says_why_a_job_waits_in_airflows_theme_and_keeps_a_cleared_try(show, page):
    tab = open_tab(page, show, "waits")
    expect(tab.locator("#cause code")).to_have_text("exceeds-queue")
    expect(tab.locator("#queue")).to_contain_text(f"Queue {show.queue}")
    expect(tab.locator("#queue")).to_contain_text("0 of 10mthis job asks for 100m")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        expect(tab.locator("html")).to_have_css("color-scheme", scheme)

    first_job = tab.locator("h1").inner_text()
    show.run.clear("waits")
    expect(tab.locator("#tries [aria-pressed=true]")).to_have_text("Try 2")
    expect(tab.locator("#cause code")).to_have_text("exceeds-queue")
    expect(tab.locator("h1")).not_to_have_text(first_job)

    def first_try_shows():
        tab.get_by_role("button", name="Try 1").click()
        return tab.locator("h1").all_inner_texts() == [first_job]

    eventually(first_try_shows)
    # The second try may remove the job before the first one's trigger hears of the clear.
    ending = re.compile("ended before its job had succeeded|Unless the task was cleared")
    expect(tab.locator("body")).to_contain_text(ending)


def test_each_try_of_each_mapped_task_has_its_own_view(show, page):
    eventually(lambda: show.run.status("retried", 1).state in FINAL)
    tab = open_tab(page, show, "retried", 1)
    expect(tab.locator("#fates")).to_have_text("3 succeeded")
    tab.get_by_role("button", name="Try 1").click()
    expect(tab.locator("#cause")).to_contain_text("code 7")
    expect(open_alone(page, show, "retried", 0).locator("#fates")).to_have_text("1 succeeded")


def test_a_recovered_try_shows_both_jobs_with_the_figures_of_its_summary(show, page):
    eventually(lambda: show.run.status("recovers").state in FINAL)
    summary, tab = show.run.xcom("recovers", "job_summary"), open_alone(page, show, "recovers")
    expect(tab.locator("#title .badge")).to_have_text("Succeeded")
    first, second = (row.locator("td").all_inner_texts() for row in tab.locator("#jobs tr").all())
    assert first[:4] == [
        "Job 1",
        f"{summary['submissions'][0]['code']}exit 75",
        "worker-0",
        *summary["submissions"][0]["nodes"],
    ]
    assert second[:2] == ["Job 2", "completed"]
    for name, key in {"Queue wait": "queue_wait", "Run time": "run", "Time lost": "down"}.items():
        expect(figure(tab, name)).to_have_text(duration(summary[f"{key}_seconds"]))
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S+", first[4])
    with narrow(page):
        assert out_of_sight(tab) == []
    expect(tab.locator("#queue")).to_be_hidden()


def test_a_waiting_job_leads_to_its_queues_holder_and_neither_looks_alive_once_stopped(show, page):
    def stored(task_id):
        return show.run.xcom(task_id, view_key(1))

    def those_that(have):
        return [name for name in ("red", "blue") if (view := stored(name)) and have(unpack(view))]

    (holder,) = eventually(lambda: those_that(lambda view: view.fates == {"running": 2}))
    (waiter,) = {"red", "blue"} - {holder}
    tab = open_alone(page, show, waiter)
    expect(tab.locator("#place")).to_contain_text("no job is ahead of this one. This is an estimate")
    age = tab.locator("#holders td").last
    expect(age).not_to_have_text(age.inner_text())
    with narrow(page):
        assert max(cell.bounding_box()["height"] for cell in tab.locator(".shares > span").all()) < 25
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert out_of_sight(tab) == []

    tab = open_tab(page, show, waiter)
    tab.get_by_role("link", name=f"{show.run.dag_id}/{holder}").click()
    page.wait_for_url(f"**/tasks/{holder}/plugin/volcano")
    expect(tab.locator("#fates")).to_have_text("2 running")
    for step, task_id in ((page.go_back, waiter), (page.go_forward, holder)):
        step()
        page.wait_for_url(f"**/tasks/{task_id}/plugin/volcano")
        expect(tab.locator("h1")).to_contain_text(show.run.xcom(task_id, "job_name"))

    # A job that has failed while its task goes on, as between two jobs of a recovery.
    real = stored(holder)
    store_view(show, holder, pack(replace(unpack(real), succeeded=False), show.run.dag_id))
    expect(open_alone(page, show, holder).locator("#title .badge")).to_have_text("Job ended")
    store_view(show, holder, real)

    for task_id in (waiter, holder):
        show.run.mark(task_id, "failed")
        tab = open_alone(page, show, task_id)
        expect(tab.locator("#title .badge")).to_have_text("Stopped")
        expect(tab.locator("#job")).not_to_contain_text(
            re.compile("What to try|ahead|asks for|[0-9] running")
        )
    expect(tab.locator("#fates")).to_have_text("2 stopped")


def test_a_task_without_a_job_says_why(show, page):
    eventually(lambda: show.scene.rest.has_dag(show.group_dag))
    show.scene.rest.trigger(show.group_dag)
    expect(open_alone(page, show, "refused").locator("#notice")).to_contain_text("not-there")
    page.goto(f"/volcano/tab/{show.group_dag}/gang.rank/-1/run")
    link = f"/dags/{show.group_dag}/runs/run/tasks/gang.create/plugin/volcano"
    expect(page.get_by_role("link", name="gang.create")).to_have_attribute("href", link)


def test_in_a_gang_of_500_the_first_failure_is_on_top_and_any_pod_can_be_found(show, page):
    gang = MadeUpGang(500)
    for index in range(500):
        gang.pod(index, {317: exited(137, 8, "OOMKilled"), 40: exited(1, 9)}.get(index, running()))
    eventually(lambda: show.run.status("retried", 0).state == "success")
    store_view(
        show,
        "retried",
        pack(view_of(JobUpdate(gang.at(10), None, final=True)), show.run.dag_id),
        2,
        map_index=0,
    )

    tab = open_alone(page, show, "retried", 0)
    expect(tab.locator("#map span")).to_have_count(500)
    names = tab.locator("#pods td:first-child")
    assert names.all_text_contents()[:3] == [
        "worker-317rank 317failed first",
        "worker-40rank 40",
        "worker-0rank 0",
    ]
    tab.get_by_role("button", name="Show all 500").click()
    expect(names).to_have_count(500)
    tab.get_by_role("button", name="2 failed").click()
    expect(names).to_have_count(2)
    tab.get_by_title("worker-49: stopped").click()
    expect(names).to_have_text(["worker-49rank 49"])


def test_shards_are_mapped_by_their_index(show, page):
    eventually(lambda: show.run.status("retried", 0).state == "success")
    view = view_of(JobUpdate(shards(200, "0-6,8-149", "7", [150, 151]), None, final=True))
    store_view(show, "retried", pack(view, show.run.dag_id), 2, map_index=0)

    tab = open_alone(page, show, "retried", 0)
    expect(tab.locator("#map span")).to_have_count(200)
    expect(tab.locator("#map .succeeded")).to_have_count(149)
    expect(tab.locator("#map .failed")).to_have_attribute("title", "Shard 7: failed")
    tab.get_by_title("Shard 151:").click()
    expect(tab.locator("#pods td:first-child")).to_have_text(["151-abcde"])


def test_the_page_lists_a_job_that_no_triggerer_follows_yet(show, page, stage):
    row = page.get_by_role("row").filter(has_text=f"{show.run.dag_id}/waits")
    page.goto("/volcano-overview/page")
    expect(row.locator(".badge")).to_have_text("Can't start")
    stage.kill_triggerers()
    try:
        show.run.clear("waits")
        expect(row.locator(".badge")).to_have_text("Submitted")
        expect(row).to_contain_text("check that a triggerer is running")
    finally:
        stage.start_triggerers()


def unfold_extra_fields(form):
    if compat.AIRFLOW < (3, 4):
        form.get_by_role("button", name="Extra Fields", exact=True).click()


def test_a_pasted_kubeconfig_never_comes_back_and_outlasts_a_test_and_a_second_save(
    stage, page, proxy, namespace
):
    conn_id = fresh_name("form")
    kubeconfig = json.dumps(yaml.safe_load(proxy.kubeconfig.read_text()))
    server = proxy.url.partition("//")[2]
    values = {"secret_kube_config": kubeconfig, "namespace": namespace, "queue_name": "not-there"}
    if stage.rest.v3:
        page.goto(f"/connections?name_pattern={conn_id}")
        page.get_by_role("button", name="Add Connection").click()
        form, prefix = page.get_by_role("dialog"), "element_"
        form.locator("[name=connection_id]").fill(conn_id)
        form.get_by_role("combobox").fill("Volcano")
        page.get_by_role("option", name="Volcano").click()
        expect(form.locator("[name=login]")).to_be_hidden()
        if compat.AIRFLOW >= (3, 2):
            form.locator("[name=port]").fill("0")
        unfold_extra_fields(form)
    else:
        page.goto("/connection/add")
        form, prefix = page.locator("#model_form"), "extra__volcano__"
        form.locator("#conn_id").fill(conn_id)
        form.locator("#conn_type").select_option("volcano", force=True)
        expect(form.locator("#login")).to_be_hidden()
    for name, value in values.items():
        form.locator(f"[name={prefix}{name}]").fill(value)
    expect(form.locator(f"[name={prefix}secret_kube_config]")).to_have_attribute("type", "password")

    def stored():
        return stage.rest.call("GET", f"/connections/{conn_id}")

    def tested(button):
        with page.expect_response("**/connections/test") as asked:
            button.click()
        return asked.value.json()["message"]

    if not stage.rest.v3:
        assert tested(page.locator("#test-connection")) == "There is no queue not-there."
    form.get_by_role("button", name="Save").click()
    eventually(stored)
    assert json.loads(stored()["extra"])["secret_kube_config"] == "***"

    row = page.get_by_role("row").filter(has_text=conn_id)
    if stage.rest.v3:
        row.get_by_role("button", name="Edit Connection").click()
        unfold_extra_fields(form)
    else:
        row.locator("a[href*='/connection/edit/']").click()
    form.locator(f"[name={prefix}queue_name]").fill("nor-this")
    assert server not in page.content() + form.locator(f"[name={prefix}secret_kube_config]").input_value()
    form.get_by_role("button", name="Save").click()
    eventually(lambda: "nor-this" in stored()["extra"])
    assert server in stage.airflow.run("connections", "get", conn_id, "--output", "json")

    if stage.rest.v3:
        page.reload()
        wanted = "There is no queue nor-this." if compat.AIRFLOW >= (3, 2) else "Paste the kubeconfig again"
        assert wanted in tested(row.get_by_role("button", name="Test Connection"))


@pytest.mark.skipif(not compat.HAS_TABS, reason="An older Airflow tests a connection from another page.")
@pytest.mark.parametrize(
    ("name", "said"),
    [("not-there", "There is no namespace not-there at"), ("ML Team", "'ML Team' is not a valid name")],
)
def test_a_connections_test_fails_for_a_wrong_namespace(stage, page, cluster, name, said):
    conn_id = fresh_name("wrong")
    extra = json.dumps({"kube_config_path": str(cluster.kubeconfig), "namespace": name})
    body = {"connection_id": conn_id, "conn_type": "volcano", "port": 0, "extra": extra}
    stage.rest.call("POST", "/connections", json=body)
    page.goto(f"/connections?name_pattern={conn_id}")
    with page.expect_response("**/connections/test") as asked:
        page.get_by_role("row").filter(has_text=conn_id).get_by_role("button", name="Test Connection").click()
    answer = asked.value.json()
    assert (answer["status"], answer["message"][: len(said)]) == (False, said)


@pytest.mark.skipif(compat.HAS_TABS, reason="The tab's test follows the link too.")
def test_with_no_tab_a_running_task_still_has_its_link(scene):
    extra = {
        "kube_config_path": str(scene.proxy.kubeconfig),
        "dashboard_url": "https://grafana.example/{name}",
    }
    scene.start(deferrable=True, extra=extra)
    job = scene.followed()
    links = scene.rest.call("GET", f"/dags/{scene.dag_id}/dagRuns/run/taskInstances/{TASK}/links")
    assert links.get("extra_links", links) == {"Dashboard": f"https://grafana.example/{job.name}"}
    scene.release()
    scene.ends("success")


@pytest.mark.parametrize("route", ["view", "tab"])
def test_only_a_user_who_may_read_the_dag_is_answered(show, stage, route):
    passwords = json.loads((stage.airflow.home / "passwords.json").read_text())
    path = f"/volcano/{route}/{show.run.dag_id}/gang/-1/{quote(RUN_ID)}"
    with httpx.Client(base_url=stage.airflow.url, trust_env=False, timeout=180) as client:
        statuses = {"logged out": client.get(path).status_code}
        for user in ("nobody", "admin"):
            login = client.post("/auth/token", json={"username": user, "password": passwords[user]})
            answer = client.get(path, headers={"Authorization": f"Bearer {login.json()['access_token']}"})
            statuses[user] = answer.status_code
    assert statuses == {"logged out": 401, "nobody": 403, "admin": 200}
