"""One chaos run: each task is a DAG run of its own, with one fault, amid the weather."""

import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from airflow_volcano.errors import VolcanoError
from airflow_volcano.sandbox import Faults
from tests.chaos import dags
from tests.chaos.judge import GAP, Ending, Harm, Report, harm_to_jobs, harm_to_log, harm_to_runs, runs_in
from tests.chaos.plans import OWN_FAULTS, RECOVERED, STOPS, TWIN, Plan
from tests.chaos.weather import Weather
from tests.chaos.witness import FaultWitness
from tests.live.rig import FINAL, Run
from tests.live.scene import TASK, eventually
from tests.rig.cluster import Refused
from tests.rig.proxy import Proxy

#: It removes what a dead task has left, as any task does.
ONE_MORE = Plan("one-more", deferrable=False, exit_code=0, seconds=0, fault="none", delay=0)


class Chaos:
    def __init__(self, stage, staging, seed):
        """`staging` is the REST client of a second installation."""
        self._stage, self._seed, self._is_cut_short = stage, seed, False
        self._sites, self._cluster = {"production": stage.rest, "staging": staging}, stage.cluster
        self._faults = Faults(stage.cluster.kubeconfig)
        # All tasks run on the first node. One that is to lose a node borrows another, of fewer than half.
        self._home, *rest = self._faults.nodes
        self._spare = SimpleQueue()
        for node in rest[: len(rest) // 2] or [self._home] * 64:
            self._spare.put(node)

    def run(self, tasks, at_once):
        cluster, began = self._cluster, time.monotonic()
        plans = [Plan.draw(self._seed, number) for number in range(tasks)]
        self._namespace = namespace = cluster.make_namespace()
        self._small_queue = cluster.make_queue(capability={"cpu": "1m"})
        with (
            Proxy(cluster.user_kubeconfig) as self._proxy,
            FaultWitness(cluster, namespace) as self._witness,
            tempfile.TemporaryDirectory() as self._journals,
        ):
            self._install([*plans, ONE_MORE])
            self._weather = weather = Weather(self._stage, self._proxy, self._seed)
            with ThreadPoolExecutor(at_once + len(weather.storms)) as pool:
                storms = [pool.submit(storm) for storm in weather.storms]
                try:
                    endings = [each for played in pool.map(self._play_with_twin, plans) for each in played]
                finally:
                    weather.end()
                for storm in storms:
                    storm.result()
            report = self._judge(endings, began)
        cluster.drop_namespace(namespace)
        return report

    def cut_short(self):
        """Start no more tasks, and judge those that have started."""
        self._is_cut_short = True

    def _install(self, plans):
        extra = {"kube_config_path": str(self._proxy.kubeconfig), "namespace": self._namespace}
        by_dag = {plan.dag_id: plan for plan in plans}
        for site, rest in self._sites.items():
            rest.airflow.backends.add_connection("chaos", extra)
            for dag_id, plan in by_dag.items():
                rest.add_dag(dag_id, dags.source(replace(plan, site=site)))
        for rest in self._sites.values():
            eventually(lambda rest=rest: all(map(rest.has_dag, by_dag)))

    def _journal(self, plan):
        return Path(self._journals, f"{plan.site}-{plan.run_id}")

    def _play_with_twin(self, plan):
        if self._is_cut_short:
            return []
        with ThreadPoolExecutor(2) as pool:
            twins = [plan, replace(plan, site="staging")] if plan.fault == TWIN else [plan]
            endings = list(pool.map(self._play, twins))
        for ending in endings:
            for harm, what in harm_to_jobs(ending, self._witness.jobs(**ending.plan.labels)):
                print(f"{harm.name}: {ending} {what}", flush=True)
        return endings

    def _play(self, plan):
        if plan.fault != "lose a node":
            return self._play_on(plan, self._home)
        node = self._spare.get()
        try:
            return self._play_on(plan, node)
        finally:
            if node != self._home:
                self._faults.restore_node(node)
                eventually(
                    lambda: not self._cluster.list("pods", self._namespace, fields=f"spec.nodeName={node}")
                )
                self._witness.lost_nodes.discard(node)
            self._spare.put(node)

    def _play_on(self, plan, node):
        if plan.fault == "lose a reply":
            ours = f'"{plan.run_id}"'.encode()
            lost = self._proxy.lose_reply(method="POST", path="/jobs$", when=lambda sent: ours in sent.body)
        if plan.site == "staging":
            time.sleep(plan.delay)
        queue = self._small_queue if plan.falls_back else "default"
        conf = dags.configuration(plan, [self._home, node], queue, self._journal(plan))
        run = self._sites[plan.site].trigger(plan.dag_id, plan.run_id, conf)
        struck = None
        with suppress(AssertionError):  # A task that hangs is judged by the state that it hangs in.
            eventually(lambda: run.status(TASK).state not in (None, "scheduled", "queued"))
            if plan.recovers:
                struck = self._disrupt(plan, run, node)
            if plan.fault not in RECOVERED:
                time.sleep(plan.lead if plan.recovers else plan.delay)
                struck = self._strike(plan, run)
            eventually(lambda: run.status(TASK).state in FINAL, 900)
        if plan.fault in ("timeout", TWIN) or (plan.fault == "lose a reply" and lost.hits):
            struck = "running"
        return Ending(plan, *run.status(TASK)[:2], struck)

    def _disrupt(self, plan, run, node):
        def running():
            pods = self._cluster.list("pods", self._namespace, plan.labels)
            return [pod["metadata"]["name"] for pod in pods if pod["status"].get("phase") == "Running"]

        eventually(lambda: len(running()) == 2 or run.status(TASK).state in FINAL)
        time.sleep(plan.delay * plan.seconds / (plan.seconds + 3))
        if not (pods := running()) or (plan.fault == "lose a node" and node == self._home):
            return "running" if plan.fault in OWN_FAULTS else None
        # The pod may have just ended.
        with suppress(Refused, VolcanoError):
            if plan.fault == "lose a node":
                self._witness.lost_nodes.add(node)
                self._faults.lose_node(node)
            elif "drain" in (plan.fault, plan.first):
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods[-1]}}
                self._cluster.request(
                    "POST", self._cluster.path("pods", self._namespace, pods[-1], "eviction"), eviction
                )
            elif plan.fault not in OWN_FAULTS:
                self._faults.preempt(pods[-1], self._namespace)
        return "running"

    def _strike(self, plan, run):
        if plan.fault in STOPS:
            with self._weather.shelter():
                return self._stop(plan, run)
        state = run.status(TASK).state
        if plan.fault.startswith("SIG"):
            # A deferred task has a worker only now and then.
            while (state := run.status(TASK).state) not in FINAL:
                if run.signal_worker(TASK, getattr(signal, plan.fault)):
                    return state
                time.sleep(0.3)
        elif plan.fault == "clear":
            tried = run.status(TASK).try_number
            # Airflow loses a clear that comes just as the DAG run ends.
            eventually(lambda: run.clear(TASK) or self._runs_again(run, tried))
            return state
        elif plural := {"delete the job": "jobs", "evict a pod": "pods"}.get(plan.fault):
            for victim in self._cluster.list(plural, self._namespace, plan.labels)[:1]:
                return self._cluster.delete(plural, victim["metadata"]["name"], self._namespace) and state
        return None

    def _runs_again(self, run, tried):
        eventually(lambda: run.status(TASK).try_number > tried or run.state in FINAL)
        return run.status(TASK).try_number > tried

    def _stop(self, plan, run):
        if (state := run.status(TASK).state) in FINAL:
            return None
        if plan.fault == "fail the run":
            run.mark_run("failed")
        else:
            run.mark(TASK, plan.fault.removeprefix("mark "))
        # A worker hears of it with its next heartbeat, and may have submitted its job by then.
        time.sleep(1)
        with suppress(AssertionError):
            eventually(lambda: not self._cluster.list("jobs", self._namespace, plan.labels), 20)
        return state

    def _let_it_settle(self, seconds):
        with suppress(AssertionError):
            eventually(lambda: not (self._left() or self._witness.live_pods()), seconds)

    def _left(self):
        left = {}
        for plural in ("jobs", "pods", "podgroups"):
            for obj in self._cluster.list(plural, self._namespace):
                phase = obj.get("status", {}).get("state", obj.get("status", {})).get("phase")
                labels = obj["metadata"].get("labels", {})
                left.setdefault((labels.get("site"), labels.get("run_id")), []).append(f"{plural} {phase}")
        return left

    def _judge(self, endings, began):
        self._let_it_settle(75)
        if late := self._left():
            for site in {site for site, _ in late} & self._sites.keys():
                self._play(replace(ONE_MORE, site=site))
            self._let_it_settle(60)
        left, harms, logs, ways = self._left(), [], Counter(), Counter()
        late = [f"{task}: {objects}" for task, objects in late.items() if task not in left]
        for ending in endings:
            jobs = self._witness.jobs(**ending.plan.labels)
            (path := self._journal(ending.plan)).touch()
            journal = [line.split() for line in path.read_text().splitlines()]
            found = [*harm_to_jobs(ending, jobs), *harm_to_runs(ending, journal)]
            ways.update(self._ways(ending, jobs, runs_in(journal)))
            if objects := left.pop((ending.plan.site, ending.plan.run_id), None):
                found.append((Harm.LEAK, f"left {', '.join(objects)}"))
            if any(job.task in self._witness.duplicates for job in jobs):
                found.append((Harm.DUPLICATE, "had two jobs at once"))
            if ending.state == "success" and jobs and not ending.was_stopped:
                found += harm_to_log(jobs[-1], tries := self._logs(ending))
                logs["that announce a gap" if GAP in "".join(tries) else "that announce no gap"] += 1
            harms += [(harm, f"{ending} {what}") for harm, what in found]
        harms += [(Harm.LEAK, f"No task's: {objects}") for objects in left.values()]
        faults = self._weather.struck + Counter(
            ending.plan.fault + " in a recovery" * bool(ending.plan.first)
            for ending in endings
            if ending.struck and ending.plan.site == "production"
        )
        seconds, jobs = time.monotonic() - began, len(self._witness.jobs())
        return Report(self._seed, seconds, endings, jobs, faults, harms, late, logs, ways)

    def _ways(self, ending, jobs, runs):
        if len(runs) > len({job for job, _ in runs}):
            yield "a restart in place"
            yield from ["a replaced pod"] * any(len(job.pods) > job.size for job in jobs)
        if len({job.queue for job in jobs}) > 1:
            yield "a fallback"
        if (
            ending.plan.recovers
            and not ending.plan.can_succeed
            and "kubectl exec" in "".join(self._logs(ending))
        ):
            yield "a hold"

    def _logs(self, ending):
        run = Run(self._sites[ending.plan.site], ending.plan.dag_id, ending.plan.run_id)
        return [run.log(TASK, attempt) for attempt in range(1, ending.tries + 1)]
