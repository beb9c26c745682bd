"""A connection in a secrets backend: what its failure must not cause, and what it must not show."""

import pytest

from tests.live.scene import UNTIL_RELEASED, both_modes

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


def test_with_the_backend_down_no_job_runs_without_the_default_connection(scene):
    """The task names a kubeconfig, so it could run without the connection, in another namespace."""
    scene.backends.add_connection("volcano_default", {"namespace": scene.namespace})
    own = {"volcano_conn_id": "volcano_default", "config_file": str(scene.proxy.kubeconfig)}
    with scene.backends.outage("secrets", of="volcano_default"):
        scene.start(deferrable=False, retries=1, **own)
        scene.until(lambda: scene.status.try_number == 2)
        assert scene.proxy.requests == []
    scene.release()
    scene.ends("success", attempt=2)
    assert "Create it" not in scene.logged("could not look up connection 'volcano_default'")
    assert f"job {scene.namespace}/" in scene.logged(f"to cluster {scene.proxy.url} (connection", attempt=2)


@both_modes
def test_the_token_of_a_pasted_kubeconfig_is_masked_in_the_log(scene, deferrable):
    # Through a file, so that the job's spec doesn't give it away.
    (scene.gate / "token").write_text(scene.proxy.token)
    script = scene.arguments(f'echo "it is $(cat "$GATE/token"), really"\n{UNTIL_RELEASED}')
    extra = {"secret_kube_config": scene.proxy.kubeconfig.read_text()}
    scene.start(deferrable=deferrable, extra=extra, **script)
    scene.followed()
    scene.release()
    scene.ends("success")
    assert scene.proxy.token not in scene.logged("] it is ***, really")
