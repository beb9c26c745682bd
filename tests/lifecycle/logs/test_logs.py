"""Pod output in the task log: every line once, whatever happens on the way."""

import json
import re
import subprocess
import sys

import pytest

from airflow_volcano import Role
from airflow_volcano.cluster import batching, logs
from tests.lifecycle.logs.output import printed, python
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, role, vcjob


@pytest.mark.parametrize("cleanly", [False, True], ids=["broken", "closed"])
def test_cut_streams_lose_and_repeat_nothing(start, proxy, cleanly):
    for after in (3_000, 11_111, 20_000):
        proxy.cut(after, cleanly=cleanly, path="/log$", when=lambda request: "follow" in request.query)
    task = start(**python("for n in range(1000): print('same' if n % 3 else n)\ntime.sleep(3)"))
    task.result()
    assert printed(task) == ["same" if n % 3 else str(n) for n in range(1000)]
    assert task.warnings == []


def test_a_last_read_that_ends_early_is_not_taken_for_the_end(start_deferred, proxy):
    proxy.answer(503, path="/log$", times=None, when=lambda request: "follow" in request.query)
    proxy.cut(1_005, cleanly=True, path="/log$")
    task = start_deferred(**python("for n in range(100): print(n)"))
    task.result()
    assert printed(task) == [str(n) for n in range(100)]


def test_a_silent_stream_does_not_hold_back_the_end(start, proxy):
    task = start("echo first; sleep 4; echo last; sleep 1")
    task.wait_for("] first")
    proxy.silence_streams(path="/log$")
    task.result()
    assert printed(task) == ["first", "last"]


def test_odd_output_stays_readable_text(start_deferred):
    program = r"""
out = sys.stdout.buffer
out.write(b"bad \xff byte\n" + "snow \u2603\n".encode()[:-2]); out.flush(); time.sleep(0.2)
out.write(b"\x83\n10%\r50%\r100%\n\n::group::mine ::endgroup::\n100%s {0}\n")
out.write(b"x" * 200_000 + b"\n" + b"y" * 5_000_000 + b"\nno newline"); out.flush()
"""
    task = start_deferred(**python(program))
    task.result()
    *small, long, huge, last = printed(task)
    assert small == ["bad \\xff byte", "snow ☃", "100%", "", ":: group::mine :: endgroup::", "100%s {0}"]
    assert long == "x" * 200_000
    assert re.fullmatch(r"y{200000,300000} \[\d+ more bytes of this line left out\]", huge)
    assert last == "no newline"


def test_init_containers_are_followed_and_tagged(start_deferred):
    init = [{"name": "fetch", "image": "busybox:1.36", "command": ["echo", "fetching"]}]
    task = start_deferred(manifest=vcjob(role("worker", "echo working", pod={"initContainers": init})))
    task.result()
    assert printed(task, "worker-0/fetch") == ["fetching"]
    assert printed(task) == ["working"]


def test_last_words_survive_the_deletion_of_the_pod(start, cluster, namespace, proxy):
    task = start(f"trap 'echo saving a checkpoint; sleep 0.5; exit 0' TERM; {FOREVER}")
    task.wait_for("] up")
    cluster.delete("jobs", task.job_name(), namespace)
    task.failure()
    assert printed(task) == ["up", "saving a checkpoint"]


def test_lines_that_wait_for_their_batch_survive_it_too(start_deferred, cluster, namespace, monkeypatch):
    monkeypatch.setattr(logs, "SHORTEST_BATCH_SECONDS", 3600)
    monkeypatch.setattr(logs, "LONGEST_BATCH_SECONDS", 3600)
    monkeypatch.setattr(batching, "HURRY_SECONDS", 0)
    task = start_deferred("for n in $(seq 40); do echo $n; sleep 0.1; done; " + FOREVER)
    task.wait_for("] 1\n")
    wait_until(lambda: "up" in cluster.logs(f"{task.job_name()}-worker-0", namespace))
    monkeypatch.setattr(batching, "HURRY_SECONDS", 3600)
    cluster.delete("jobs", task.job_name(), namespace)
    task.failure()
    assert printed(task) == [*map(str, range(1, 41)), "up"]
    assert not [text for text in task.warnings if "may be missing" in text]


def test_a_log_fault_is_announced_and_fails_no_task(start_deferred, proxy):
    proxy.answer(500, path="/log$", times=None)
    task = start_deferred("echo unseen")
    task.result()
    assert any("may be missing here" in text for text in task.warnings)


def test_the_kubelets_excuse_is_not_taken_for_the_pods_output(start_deferred, proxy):
    proxy.answer(200, body="unable to retrieve container logs for containerd://1f", path="/log$", times=None)
    task = start_deferred("echo unseen")
    task.result()
    assert printed(task) == []
    assert any("may be missing here" in text for text in task.warnings)


def test_a_secret_that_airflow_knows_is_masked_without_the_trigger_being_told_it(start_deferred):
    from airflow_volcano import compat

    masker = compat.redact.__globals__["_secrets_masker"]()
    masker.add_mask("hunter2-hunter2")
    task = start_deferred("echo $URL; echo ${URL#*:}; exit 1", env_vars={"URL": "me:hunter2-hunter2"})
    task.failure()
    assert printed(task) == ["me:***", "***"]
    assert "hunter2" not in f"{task.log} {task.trigger} {task.event} {task.error}"


@pytest.mark.rights("companions")
def test_a_secret_in_a_companion_is_masked_too(start_deferred, gate):
    from airflow_volcano import compat

    compat.redact.__globals__["_secrets_masker"]().add_mask("swordfish-42")
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "db"},
        "stringData": {"PW": "swordfish-42"},
    }
    worker = role("worker", "echo pw=$PW")
    worker["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
    task = start_deferred(manifest=[secret, vcjob(worker)])
    task.result()
    assert printed(task) == ["pw=***"]


def test_a_response_that_always_breaks_at_one_place_is_given_up(start_deferred, proxy):
    proxy.cut(200, path="/log$", times=None)
    task = start_deferred(**python("for n in range(100): print(n)"))
    task.result()
    assert any("may be missing here" in text for text in task.warnings)


def test_a_silent_stream_and_a_passing_404_stop_no_log(start_deferred, proxy, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__API_SILENCE_SECONDS", "3")
    task = start_deferred("i=0; while sleep 0.2; do echo $((i+=1)); done")
    task.wait_for("] 1")
    proxy.answer(404, path="/log$")
    proxy.silence_streams(path="/log$")
    task.wait_for("] 30")
    assert printed(task)[:30] == [str(n) for n in range(1, 31)]
    task.kill()


def test_past_the_limit_only_a_failures_last_lines_are_shown(start_deferred, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__LOG_LIMIT_MIB", "0.1")
    task = start_deferred(
        **python("for n in range(20_000): print(n)\ntime.sleep(2)\nsys.exit('the real cause')")
    )
    assert "| the real cause" in str(task.failure())
    assert "The log is cut off here" in task.log
    assert printed(task) == [str(n) for n in range(len(printed(task)))]
    assert len(printed(task)) < 10_000


@pytest.mark.slow
def test_a_rotated_log_past_the_limit_is_not_replayed_and_keeps_its_error(start, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__LOG_LIMIT_MIB", "0.1")
    flood = "for n in range(120_000): print(n, 'x' * 100)"
    task = start(
        **python(f"print('early'); time.sleep(2)\n{flood}\ntime.sleep(12)\nsys.exit('the real cause')")
    )
    assert "| the real cause" in str(task.failure())
    assert task.log.count("The log is cut off here") == 1
    assert len(printed(task)) == len(set(printed(task))) < 3_000


FOLLOW_AND_WEIGH = """
import asyncio, json, sys, types, psutil
from airflow_volcano import VolcanoJobTrigger

fired, logged, sizes = [], [0], []

def count(*words):
    logged[0] += len(words[-1])
    sizes.append(psutil.Process().memory_info().rss)

async def follow(name, arguments):
    trigger = VolcanoJobTrigger(**arguments)
    trigger._log = types.SimpleNamespace(log=count, info=count)
    fired.extend([(name, event.payload["outcome"]["succeeded"]) async for event in trigger.run()])

async def main():
    await asyncio.gather(*(follow(*each) for each in json.loads(sys.argv[1]).items()))

asyncio.run(main())
print(json.dumps({"fired": fired, "logged": logged[0], "growth": max(sizes) - sizes[0]}))
"""


@pytest.mark.slow
def test_a_flood_takes_bounded_memory_and_holds_up_no_other_trigger(start_deferred, gate):
    flood = "print('y' * 5_000_000)\nfor _ in range(45): print(('x' * 999 + '\\n') * 1000); time.sleep(0.5)"
    tasks = {
        "flood": start_deferred(**python(flood, replicas=8, task_id="flood", env_vars=gate.env)),
        "other": start_deferred("sleep 3", task_id="other", env_vars=gate.env),
    }
    for task in tasks.values():
        task.stop_triggerer()
    triggers = json.dumps({name: task.trigger for name, task in tasks.items()})
    with subprocess.Popen([sys.executable, "-c", FOLLOW_AND_WEIGH, triggers], stdout=subprocess.PIPE) as run:
        gate.open()
        seen = json.loads(run.communicate()[0].splitlines()[-1])
    assert seen["fired"] == [["other", True], ["flood", True]]
    assert seen["growth"] < 40e6 < seen["logged"]


def test_a_big_job_shows_the_first_pod_of_each_role_and_the_one_that_fails(start_deferred):
    roles = [Role("ps"), Role("worker", replicas=17)]
    script, tolerant = "echo hello; [ $VC_TASK_INDEX != 9 ]", {"spec": {"minSuccess": 17}}
    task = start_deferred(script, roles=roles, allow_failed_pods=True, min_available=1, overrides=tolerant)
    task.result()
    assert set(re.findall(r"-(\w+-\d+)\] hello", task.log)) == {"ps-0", "worker-0", "worker-9"}


def test_roles_can_be_chosen(start_deferred):
    task = start_deferred("echo hello", roles=[Role("ps"), Role("worker", replicas=2)], log_pods=["worker"])
    task.result()
    assert set(re.findall(r"-(\w+-\d+)\] hello", task.log)) == {"worker-0", "worker-1"}
    assert "the roles are worker" in str(start_deferred("true", log_pods=["wroker"]).failure())


def test_with_logs_off_none_is_followed_or_logged(start_deferred, proxy):
    (task := start_deferred("echo hello", get_logs=False)).result()
    assert "hello" not in task.log
    assert [request for request in proxy.seen(path="/log$") if "follow" in request.query] == []


def test_each_triggers_lines_are_logged_in_its_own_context(connection, gate):
    """A triggerer tells by context variables whose log a line belongs in, and watches are shared."""
    import asyncio
    import contextvars

    from airflow_volcano import VolcanoJobTrigger
    from tests.rig.tasks import starter, triggerer_loop

    whose, logged = contextvars.ContextVar("whose", default=None), []

    class Log:
        def log(self, level, form, text):
            logged.append((whose.get(), text))

        def info(self, form, text):
            self.log(0, form, text)

    async def follow(name, arguments):
        whose.set(name)
        trigger = VolcanoJobTrigger(**arguments)
        trigger._log = Log()
        return [event async for event in trigger.run()]

    runs = []
    for name in ("one", "two"):
        task = starter(True)(f"echo I am {name}", task_id=name, env_vars=gate.env)
        task.stop_triggerer()
        runs.append(asyncio.run_coroutine_threadsafe(follow(name, task.trigger), triggerer_loop()))
    wait_until(lambda: sum("config-missing" in text for _, text in logged) == 2)
    gate.open()
    for run in runs:
        run.result()
    assert {(name, text.split()[-1]) for name, text in logged if "I am" in text} == {
        ("one", "one"),
        ("two", "two"),
    }


def test_containers_beyond_log_streams_are_polled_and_lose_nothing(start_deferred, proxy, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__LOG_STREAMS", "1")
    task = start_deferred(**python("print('first', flush=True); time.sleep(3); print('last')", replicas=2))
    task.result()
    assert printed(task) == printed(task, "worker-1") == ["first", "last"]
    assert any("follow" not in sent.query for sent in proxy.seen("GET", "/log$")[:2])
