"""A pod whose runner outlives its command, shown as if that command were its container.

Verdicts, blame and reports then need not know of runners: a command that has failed is a pod that has
failed, and one that was told to stop is a pod that was deleted.
"""

from __future__ import annotations

from dataclasses import replace

from msgspec import Struct

from airflow_volcano.kinds.pods import Container, Exit, Pod
from airflow_volcano.runtime import orders


class CommandState(Struct, frozen=True):
    """A `round` frame. `runtime/rounds.py` is the other end. Times are by the node's clock."""

    state: str
    round: int
    #: The latest order that the runner has read.
    order: str
    code: int
    stopped_at: float
    ended_at: float
    message: bytes

    @property
    def is_over(self) -> bool:
        """No process of the command is left."""
        return self.state in (orders.WAITING, orders.FAILED, orders.STOPPED)


def before_round(pod: Pod, since: float) -> Pod:
    """Its command has yet to start. It holds its node for this round from `since` on."""
    waiting = _with_work(pod, replace(pod.work[0], running_since=None)) if pod.has_run else pod
    return replace(waiting, scheduled_at=pod.scheduled_at and max(pod.scheduled_at, since))


def in_round(pod: Pod, command: CommandState | None, since: float = 0, began_at: float = 0) -> Pod:
    """`command` is what its runner has said of this round. The first round has no times of its own."""
    if not (pod.has_run and (command or since)):
        return pod
    container = pod.work[0]
    started_at = max(pod.started_at or 0, int(began_at))
    end = container.exit and replace(container.exit, started_at=started_at)
    if command and command.is_over:
        # Whole seconds, like the cluster's own times. But an answer to a stop never seems to precede it.
        ended_at = command.ended_at if command.stopped_at else int(command.ended_at)
        reason, message = "Error" if command.code else "Completed", command.message.decode(errors="replace")
        end = Exit(command.code, reason, message, started_at, ended_at)
    shown = _with_work(pod, replace(container, running_since=None if end else started_at, exit=end))
    stopped_at = int(command.stopped_at) if command else 0
    return replace(
        shown,
        phase=("Failed" if end.code else "Succeeded") if end and command and command.is_over else pod.phase,
        scheduled_at=max(pod.scheduled_at or 0, since),
        deleted_at=min(filter(None, (pod.deleted_at, stopped_at)), default=None),
    )


def _with_work(pod: Pod, work: Container) -> Pod:
    containers = tuple(work if each.name == work.name else each for each in pod.containers)
    return replace(pod, containers=containers, actual=pod)
