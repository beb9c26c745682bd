"""Real, unchanged scripts show their progress in the tab, through a recovery from a checkpoint."""

import math
import sys
import time
from pathlib import Path

import pytest

from airflow_volcano import compat
from tests.live.browser import PATIENCE_MS, chromium, expect, out_of_sight
from tests.live.scene import TASK, Scene, eventually
from tests.rig.pytorch import installed_pytorch

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]

PROGRAMS = Path(__file__).parents[1] / "telemetry/programs"
STEPS, PAUSE = 300, 0.25


def arguments_for(scene, library, folder):
    python, template = sys.executable, {}
    if library != "tqdm" or scene.cluster.tier == "kubeconfig":
        python, template = installed_pytorch()
        for name, path in (("programs", PROGRAMS), ("folder", folder)):
            template["spec"]["volumes"].append({"name": name, "hostPath": {"path": str(path)}})
            template["spec"]["containers"][0]["volumeMounts"].append({"name": name, "mountPath": str(path)})
    command = [python, str(PROGRAMS / f"with_{library}.py"), str(folder), str(STEPS), str(PAUSE)]
    return {"image": "python:3.11-slim", "cmds": command, "replicas": 1, "pod_template": template or None}


def truth(folder):
    """Each step that the program has done, with its time and its loss."""
    text = (folder / "steps").read_text() if (folder / "steps").exists() else ""
    return [tuple(map(float, line.split())) for line in text.split("\n")[:-1]]


@pytest.mark.parametrize("library", ["tqdm", "transformers", "lightning"])
def test_the_tab_has_the_step_the_loss_the_time_left_and_the_lost_steps(stage, tmp_path, library):
    if not compat.HAS_TABS:
        pytest.skip("Plugins can add a tab from Airflow 3.1 on.")
    with Scene(stage, library) as scene:
        scene.start(**arguments_for(scene, library, tmp_path), deferrable=True, max_recoveries=1)
        address = f"{scene.dag_id}/{TASK}/-1/{scene.run.run_id}"
        seen = []

        def shown():
            view = stage.rest.call("GET", f"{stage.airflow.url}/volcano/view/{address}")["view"]
            progress = view and view["telemetry"] and view["telemetry"]["progress"]
            if progress and progress["at"] and view["succeeded"] is None:
                seen.append((time.time(), view["totals"]["jobs"], progress))
            return progress and progress["at"] and (progress["step"] or 0)

        scene.until(lambda: (shown() or 0) > 60)
        # Between two checkpoints.
        eventually(lambda: 7 <= truth(tmp_path)[-1][0] % 20 <= 11)
        (pod,) = (each["metadata"]["name"] for each in scene.cluster.list("pods", scene.namespace))
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        scene.cluster.request("POST", scene.cluster.path("pods", scene.namespace, pod, "eviction"), eviction)
        scene.until(lambda: (shown() or 0) > 200)
        look_at_the_tab(stage, address)
        scene.ends("success")

        done, summary = truth(tmp_path), scene.run.xcom(TASK, "job_summary")
        assert (summary["progress"]["step"], summary["progress"]["total"]) == (STEPS, STEPS)
        assert summary["lost_steps"] == len(done) - STEPS > 0
        assert summary["measured"]["peak_memory_bytes"] > 5 << 20
        for _, _, progress in seen:
            assert progress["total"] == STEPS
            if loss := progress["metrics"].get("loss"):
                near = [each[2] for each in done if abs(each[0] - progress["step"]) <= 25]
                assert any(math.isclose(loss, each, rel_tol=0.01) for each in near)
        print(figures(library, seen, done))


def figures(library, seen, done):
    """They depend on the machine's load, so they are printed and not checked."""
    done_at = {step: at for step, at, _ in done}
    later = [(at, progress) for at, jobs, progress in seen if jobs == 2 and progress["step"] in done_at]
    delay = max(at - done_at[progress["step"] + 1] for at, progress in later)
    truths = [(p["seconds_left"], done_at[STEPS] - done_at[p["step"]]) for _, p in later if p["seconds_left"]]
    error = max(abs(said / true - 1) for said, true in truths)
    return (
        f"{library}: the tab was at most {delay:.1f} s behind, and the time left off by at most {error:.0%}"
    )


def look_at_the_tab(stage, address):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 340, "height": 900}, base_url=stage.airflow.url)
        page.set_default_timeout(PATIENCE_MS)
        page.set_extra_http_headers({"Authorization": stage.rest.authorization})
        page.goto(f"/volcano/tab/{address}")
        expect(page.locator("#step")).to_contain_text(f"of {STEPS}")
        expect(page.locator("#progress")).to_contain_text("steps done twice")
        loss = page.locator("figure").filter(has=page.get_by_title("loss", exact=True))
        expect(loss.locator("path.fault")).to_have_count(1)
        assert loss.locator("path.line").get_attribute("d").count("L") > 3
        assert out_of_sight(page.locator("#gang")) == []
