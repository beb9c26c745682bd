"""A callback with which Lightning reports to the runner, as Transformers does by itself.

Lightning loads it through an entry point.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from importlib import import_module
from multiprocessing.context import get_spawning_popen
from typing import Any
from urllib.parse import urlsplit

#: The least time between two reports. Reading a metric makes the program wait for its GPU, so that is rarer.
_STEP_SECONDS, _METRICS_SECONDS = 0.1, 1


class _Reporting:
    """It changes nothing in the trainer, and gives up at its first error."""

    _package = ""

    def __init__(self) -> None:
        self._url = urlsplit(os.environ.get("KUBEFLOW_TRAINER_SERVER_URL", ""))
        self._is_on = self._url.hostname == "127.0.0.1"
        self._run: dict[str, float] = {}
        self._metrics: dict[str, float] = {}
        self._reported_at = self._metrics_at = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """Some strategies pickle the trainer for a new process. Any other pickle must load without us."""
        if get_spawning_popen():
            return _callback, (self._package,)
        return import_module(self._package).Callback, ()

    def on_train_start(self, trainer: Any, _: Any) -> None:
        self._run = {}
        self._report(trainer, with_metrics=False)

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        now, is_last = time.monotonic(), trainer.global_step == self._run.get("total_steps")
        if is_last or now >= self._reported_at + _STEP_SECONDS:
            self._report(trainer, with_metrics=is_last or now >= self._metrics_at + _METRICS_SECONDS)

    def on_train_end(self, trainer: Any, _: Any) -> None:
        self._report(trainer, with_metrics=False)

    def _report(self, trainer: Any, *, with_metrics: bool) -> None:
        if not (self._is_on and trainer.is_global_zero):
            return
        self._is_on, self._reported_at = False, time.monotonic()
        with suppress(Exception):
            if not self._run:
                total = trainer.estimated_stepping_batches
                self._run = {"initial_step": trainer.global_step, "total_steps": total}
            if with_metrics:
                numbers = (pair for pair in trainer.callback_metrics.items() if pair[1].numel() == 1)
                self._metrics = {name: value.item() for name, value in numbers}
                self._metrics_at = self._reported_at
            step = {"current_step": trainer.global_step, "current_epoch": trainer.current_epoch}
            self._post({**self._metrics, **self._run, **step})
            self._is_on = True

    def _post(self, metrics: dict[str, float]) -> None:
        status = {"metrics": [{"name": name, "value": str(value)} for name, value in metrics.items()]}
        with closing(HTTPConnection(self._url.netloc, timeout=5)) as connection:
            connection.request("POST", self._url.path, json.dumps({"trainerStatus": status}).encode())
            connection.getresponse()


def _callback(package: str) -> object:
    return type("VolcanoProgress", (_Reporting, import_module(package).Callback), {"_package": package})()


def for_lightning() -> object:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> object:
    return _callback("pytorch_lightning")
