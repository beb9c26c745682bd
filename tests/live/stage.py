"""The Airflow that the scenes share, and what can be done to its triggerer."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.live.scene import Scene


class Stage:
    def __init__(self, rest, cluster):
        self.rest, self.airflow, self.cluster = rest, rest.airflow, cluster
        self._triggerers, self._numbers = ["triggerer"], itertools.count(2)
        self._turn = threading.Condition()
        self._playing, self._waiting, self._meetings, self._fault = 0, [], 0, None

    def play(self, tests):
        """Run the tests at once, each in a scene and a thread of its own. Returns their futures."""
        self.airflow.check()
        self._playing, self._fault = len(tests), None
        with ThreadPoolExecutor(len(tests)) as pool:
            futures = [pool.submit(self._play, test) for test in tests]
        if not self._triggerers:
            self.start_triggerer()
        return futures

    def meet(self, action):
        with self._turn:
            self._waiting.append(action)
            meetings = self._meetings
            self._act_if_all_wait()
            self._turn.wait_for(lambda: self._meetings > meetings)
        assert not self._fault, f"{action.__name__} failed: {self._fault!r}"

    def start_triggerer(self):
        self._triggerers.append(f"triggerer:{next(self._numbers)}")
        self.airflow.start(self._triggerers[-1])

    def stop_triggerer(self):
        self.airflow.stop(self._triggerers.pop(0))

    def kill_triggerer(self):
        self.airflow.kill(self._triggerers.pop(0))

    def freeze_triggerer(self):
        """It misses its heartbeats, so Airflow gives its triggers to another."""
        for process in self.airflow.processes(self._triggerers[0]):
            process.suspend()

    def thaw_triggerer(self):
        for process in self.airflow.processes(self._triggerers[0]):
            process.resume()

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
