"""A log goes on where the last triggerer left it, or says what is missing."""

import pytest

from tests.lifecycle.logs.output import printed, python
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER


def test_an_orderly_restart_of_the_triggerer_loses_and_repeats_nothing(start_deferred):
    task = start_deferred(**python("for n in range(400): print(n); time.sleep(0.01)", replicas=2))
    task.wait_for("] 20")
    task.stop_triggerer()
    task.start_triggerer()
    task.result()
    assert printed(task) == printed(task, "worker-1") == [str(n) for n in range(400)]
    assert task.warnings == []


def test_lines_that_arrive_just_as_the_triggerer_stops_come_once(start_deferred):
    program = "for n in range(60_000): print(n, '.' * 60); n % 10 or time.sleep(0.001)"
    task = start_deferred(**python(program, replicas=2))
    for _ in range(8):
        logged = len(task.log)
        task.wait_for(lambda logged=logged: len(task.log) > logged + 5_000 or "] 59999" in task.log)
        if "] 59999" in task.log:
            break
        task.stop_triggerer()
        task.start_triggerer()
    task.result()
    for lines in (printed(task), printed(task, "worker-1")):
        assert len(lines) == len(set(lines)) == 60_000


def test_a_slow_save_of_the_position_does_not_overwrite_the_last_one(start_deferred, proxy):
    first_save = proxy.delay(1.5, method="PATCH", when=lambda request: b"log-position" in request.body)
    task = start_deferred(**python("for n in range(400): print(n); time.sleep(0.01)"))
    task.wait_for(lambda: first_save.hits)
    task.stop_triggerer()
    wait_until(lambda: all(request.status for request in proxy.seen("PATCH", when=first_save.when)))
    task.start_triggerer()
    task.result()
    assert printed(task) == [str(n) for n in range(400)]
    assert task.warnings == []


def test_a_save_that_is_never_answered_does_not_keep_back_the_last_one(start_deferred, proxy):
    first_save = proxy.silence(method="PATCH", when=lambda request: b"log-position" in request.body)
    task = start_deferred(**python("for n in range(400): print(n); time.sleep(0.01)"))
    task.wait_for(lambda: first_save.hits)
    task.stop_triggerer()
    task.start_triggerer()
    task.result()
    assert printed(task) == [str(n) for n in range(400)]


def test_a_repeat_after_a_hard_kill_is_announced(start_deferred, proxy):
    task = start_deferred(FOREVER)
    wait_until(lambda: [request for request in proxy.seen("PATCH") if request.status == 200])
    proxy.answer(403, method="PATCH")
    task.stop_triggerer()
    task.start_triggerer()
    task.wait_for("may repeat here")
    task.kill()


def test_a_pod_that_went_while_nobody_followed_is_announced(start_deferred, cluster, namespace):
    task = start_deferred(FOREVER, replicas=2)
    task.wait_for(lambda: task.log.count("] up") == 2)
    task.stop_triggerer()
    cluster.delete("pods", f"{task.job_name()}-worker-1", namespace)
    wait_until(lambda: not cluster.list("pods", namespace))
    task.start_triggerer()
    task.failure()
    assert any("may be missing here: their pods are gone" in text for text in task.warnings)


@pytest.mark.slow
@pytest.mark.tiers("sandbox", "apiserver")
def test_lines_lost_to_rotation_are_announced(start_deferred, cluster, namespace, tmp_path):
    steps = [
        "print('early')",
        f"while not os.path.exists('{tmp_path}/flood'): time.sleep(0.1)",
        "print('\\n'.join('x' * 100 for _ in range(120_000)))",
        f"while not os.path.exists('{tmp_path}/rotated'): time.sleep(0.1)",
        "for n in range(1000): print(n)",
    ]
    task = start_deferred(**python("\n".join(steps)))
    task.wait_for("] early")
    task.stop_triggerer()
    (tmp_path / "flood").touch()
    wait_until(lambda: "early" not in cluster.logs(f"{task.job_name()}-worker-0", namespace, limitBytes=10))
    (tmp_path / "rotated").touch()
    task.start_triggerer()
    task.result()
    assert any("rotated" in text for text in task.warnings)
    assert [line for line in printed(task) if "x" not in line] == ["early", *map(str, range(1000))]
