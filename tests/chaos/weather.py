"""The faults that hit all tasks at once: those of the cluster's API, and of Airflow's pods and backends."""

import json
import random
import secrets
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial


class Weather:
    def __init__(self, stage, proxy, seed):
        self._airflow, self._proxy, self._seed = stage.airflow, proxy, seed
        self._over = threading.Event()
        self._turn, self._stops, self._outage = threading.Condition(), 0, False
        self.struck = Counter()
        #: Each runs in a thread of its own, until `end`.
        self.storms = [self._trouble_the_api, self._trouble_the_pods, self._trouble_the_backends]

    def end(self):
        self._over.set()

    def _trouble_the_api(self):
        dice, proxy = random.Random(f"{self._seed}/api"), self._proxy
        faults = {
            "429": lambda: proxy.answer(429, retry_after=1, times=3),
            "5xx": lambda: proxy.answer(dice.choice([500, 502, 503, 504]), times=3),
            "reset": lambda: proxy.reset(times=3),
            "cut streams": proxy.cut_streams,
            "410": proxy.expire_streams,
            "new token": self._change_token,
            "API down": lambda: self._take_api_down(dice.uniform(1, 6)),
        }
        self._strike(faults, dice, every=8)

    def _trouble_the_pods(self):
        dice, airflow = random.Random(f"{self._seed}/pods"), self._airflow
        faults = {
            "triggerers rolled": lambda: self._replace(airflow.running("triggerer"), airflow.stop),
            "triggerer killed": lambda: self._replace(
                [dice.choice(airflow.running("triggerer"))], airflow.kill
            ),
            "triggerer stalled": lambda: self._replace(
                [dice.choice(airflow.running("triggerer"))], self._stall
            ),
            "workers rolled": lambda: self._replace(
                airflow.running("worker"), partial(airflow.stop, grace=10)
            ),
            "worker evicted": lambda: self._replace(
                airflow.running("worker"), partial(airflow.evict, grace=10)
            ),
        }
        self._strike(faults, dice, every=40)

    def _trouble_the_backends(self):
        dice = random.Random(f"{self._seed}/backends")
        faults = {
            "secrets backend down": lambda: self._take_backend_down("secrets", dice.uniform(2, 15)),
            "XCom down": lambda: self._take_backend_down("xcom", dice.uniform(2, 15)),
        }
        self._strike(faults, dice, every=45)

    @contextmanager
    def shelter(self):
        """Holds off outages. What a stop leaves during one goes later, and tests/live has those cases."""
        with self._turn:
            self._turn.wait_for(lambda: not self._outage)
            self._stops += 1
        try:
            yield
        finally:
            with self._turn:
                self._stops -= 1
                self._turn.notify_all()

    @contextmanager
    def _exposed(self):
        with self._turn:
            self._turn.wait_for(lambda: not self._outage)
            self._outage = True
            self._turn.wait_for(lambda: not self._stops)
        try:
            yield
        finally:
            with self._turn:
                self._outage = False
                self._turn.notify_all()

    def _strike(self, faults, dice, every):
        pause, deck = dice.uniform(0, every / 3), []
        while not self._over.wait(pause):
            # As with cards, so that a short run meets as many kinds as it can.
            deck = deck or dice.sample(list(faults), len(faults))
            faults[name := deck.pop()]()
            self.struck[name] += 1
            pause = dice.uniform(0, 2 * every)

    def _change_token(self):
        file = self._proxy.kubeconfig
        config = json.loads(file.read_text())
        config["users"][0]["user"]["token"] = token = secrets.token_hex(8)
        (draft := file.with_suffix(".new")).write_text(json.dumps(config))
        draft.rename(file)
        self._proxy.token = token

    def _take_api_down(self, seconds):
        with self._exposed():
            self._proxy.down()
            self._over.wait(seconds)
            self._proxy.up()

    def _take_backend_down(self, backend, seconds):
        with self._airflow.backends.outage(backend):
            self._over.wait(seconds)

    def _replace(self, names, end):
        """As a rollout does: one at a time, and each once its successor is ready."""
        for name in names:
            self._airflow.add(name.partition(":")[0])
            with self._exposed():
                end(name)

    def _stall(self, name):
        """Long enough for Airflow to give its triggers to another."""
        processes = self._airflow.processes(name)
        for process in processes:
            process.suspend()
        self._over.wait(35)
        for process in processes:
            process.resume()
        self._over.wait(3)
        self._airflow.stop(name)
