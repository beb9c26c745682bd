"""The kinds of Spark and Kubeflow on a cluster that lacks them, and on one that has only their CRDs."""

import pytest
import yaml

from airflow_volcano import VolcanoHook
from airflow_volcano.cli import main
from airflow_volcano.kinds.registry import kind_in
from tests.rig.cluster import wait_until
from tests.rig.crds import of_spark_and_kubeflow
from tests.rig.manifests import BY_NAME

every_kind = pytest.mark.parametrize("name", BY_NAME)


@pytest.fixture
def check(proxy, namespace, tmp_path, capsys):
    def check(manifest=None):
        (file := tmp_path / "job.yaml").write_text(yaml.safe_dump(manifest))
        words = [str(file)] if manifest else []
        code = main(["check", *words, "--kubeconfig", str(proxy.kubeconfig), "--namespace", namespace])
        return code, "".join(capsys.readouterr())

    return check


@pytest.mark.tiers("sandbox")
@every_kind
def test_a_missing_crd_names_the_product_to_install(name, start_deferred, check):
    manifest = BY_NAME[name]()
    said = f"{kind_in([manifest]).product} is not installed"
    assert said in str(start_deferred(manifest=manifest).failure())
    code, text = check(manifest)
    assert code == 1
    assert said in text


@pytest.mark.tiers("apiserver")
class TestWithTheirCrds:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def crds(cluster):
        made = [cluster.create(each)["metadata"]["name"] for each in of_spark_and_kubeflow()]
        for name in BY_NAME:
            wait_until(lambda name=name: cluster.send("GET", cluster.path(f"{name}s")).status == 200)
        yield
        for name in made:
            cluster.delete("customresourcedefinitions", name)
        wait_until(lambda: not any(cluster.get("customresourcedefinitions", name) for name in made))

    @pytest.mark.rights("spark", "kubeflow")
    def test_a_job_that_no_controller_picks_up_says_so_and_a_kill_removes_it(
        self, start_deferred, cluster, namespace
    ):
        tasks = {name: start_deferred(task_id=name, manifest=build()) for name, build in BY_NAME.items()}
        for name, task in tasks.items():
            task.wait_for("[volcano-silent]")
            [job] = cluster.list(f"{name}s", namespace)
            assert VolcanoHook().job_ref(job["metadata"]["name"], namespace).kind == job["kind"]
            task.kill()
            wait_until(lambda name=name: not cluster.list(f"{name}s", namespace))

    @pytest.mark.rights("spark")
    def test_a_retry_does_not_write_to_a_spark_job_that_is_being_submitted(
        self, start_deferred, cluster, namespace, proxy
    ):
        manifest = BY_NAME["sparkapplication"]()
        first = start_deferred(manifest=manifest, ti={"max_tries": 2})
        first.stop_triggerer()
        name, path = first.job_name(), f"sparkapplications/{first.job_name()}$"
        proxy.requests.clear()

        retry = start_deferred(manifest=manifest, ti={"try_number": 2, "max_tries": 2})
        wait_until(lambda: len(proxy.seen(method="GET", path=path)) > 3)
        assert not proxy.seen(method="PATCH")

        submitted = {"driverInfo": {}, "applicationState": {"state": "SUBMITTED"}}
        cluster.patch("sparkapplications", name, namespace, {"status": submitted}, "status")
        wait_until(lambda: proxy.seen(method="PATCH", path=path))
        retry.kill()

    @pytest.mark.rights("spark", "kubeflow")
    @every_kind
    def test_the_server_accepts_what_is_rendered(self, name, check):
        code, said = check(BY_NAME[name]())
        assert (code, "accepts the manifest" in said) == (0, True), said

    def test_check_tells_of_a_kind_that_may_not_be_used_and_fails_only_if_it_is_asked_for(self, check):
        code, said = check()
        assert code == 0
        assert "To run a SparkApplication, see deploy/rbac-features.yaml." in said
        code, said = check(BY_NAME["mpijob"]())
        assert code == 1
        assert "May not create, get, list, delete mpijobs.kubeflow.org" in said
