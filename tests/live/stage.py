"""The Airflow that the scenes share, and what can be done to its workers and triggerers."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.live.scene import Scene


class Stage:
    def __init__(self, rest, cluster):
        self.rest, self.airflow, self.cluster = rest, rest.airflow, cluster
        self._frozen = []
        self._turn = threading.Condition()
        self._playing, self._waiting, self._meetings, self._fault = 0, [], 0, None

    def play(self, tests):
        """Run the tests at once, each in a scene and a thread of its own. Returns their futures."""
        self.airflow.check()
        self._playing, self._fault = len(tests), None
        with ThreadPoolExecutor(len(tests)) as pool:
            futures = [pool.submit(self._play, test) for test in tests]
        self.airflow.replenish()
        return futures

    def meet(self, action):
        with self._turn:
            self._waiting.append(action)
            meetings = self._meetings
            self._act_if_all_wait()
            self._turn.wait_for(lambda: self._meetings > meetings)
        assert not self._fault, f"{action.__name__} failed: {self._fault!r}"

    def start_triggerers(self):
        self.airflow.add("triggerer", "triggerer")

    def stop_triggerers(self):
        self.airflow.stop_all(*self.airflow.running("triggerer"))

    def kill_triggerers(self):
        for name in self.airflow.running("triggerer"):
            self.airflow.kill(name)

    def roll_triggerers(self):
        self.airflow.roll("triggerer")

    def roll_workers(self):
        self.airflow.roll("worker")

    def kill_workers(self):
        """As when their nodes are lost. Another starts. Airflow finds the tasks dead by their heartbeats."""
        for name in self.airflow.running("worker"):
            self.airflow.kill(name)
        self.airflow.add("worker")

    def freeze_triggerers(self):
        """They miss their heartbeats, so Airflow gives their triggers to those that start later."""
        self._frozen = self.airflow.running("triggerer")
        for process in self._frozen_processes():
            process.suspend()

    def thaw_triggerers(self):
        for process in self._frozen_processes():
            process.resume()

    def stop_thawed_triggerers(self):
        self.airflow.stop_all(*self._frozen)

    def _frozen_processes(self):
        return [process for name in self._frozen for process in self.airflow.processes(name)]

    def _play(self, test):
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        scene = Scene(self, test.originalname.removeprefix("test_"))
        try:
            with scene:
                test.function(scene, **parameters)
        finally:
            test.add_report_section("call", "scene", "\n".join(scene.story))
            with self._turn:
                self._playing -= 1
                self._act_if_all_wait()

    def _act_if_all_wait(self):
        if not self._waiting or len(self._waiting) < self._playing:
            return
        try:
            (action,) = set(self._waiting)
            action(self)
        except Exception as error:
            self._fault = error
        self._waiting.clear()
        self._meetings += 1
        self._turn.notify_all()
