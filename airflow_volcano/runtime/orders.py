"""What the provider tells a runner, in an annotation that the pod sees as a file."""

from __future__ import annotations

from collections import namedtuple

#: Holds the settings of `RoundKeeper`: its two times, the first round's recovery, and two files.
ORDERS = "AIRFLOW_VOLCANO_ORDERS"
RECOVERY = "AIRFLOW_VOLCANO_RECOVERY"
#: A round's orders come in this sequence, and any but the first may be left out.
#: After `STAY` and `HOLD` the command is left as it is. After `STOP` it ends, and the runner stays.
START, STAY, HOLD, STOP, EXIT = VERBS = "start", "stay", "hold", "stop", "exit"
#: What a runner says of its command. One that succeeds ends the pod, so that needs no word.
WAITING, BEGINS, RUNNING = "waiting", "begins", "running"
FAILED, STOPPING, STOPPED = "failed", "stopping", "stopped"


class Order(namedtuple("Order", "round verb seconds")):
    """Unless it starts the command, an order lasts for `seconds`. Then the runner exits."""

    @classmethod
    def parse(cls, text: str) -> Order | None:
        try:
            number, verb, seconds = text.split()
            return cls(int(number), VERBS[VERBS.index(verb)], float(seconds))
        except ValueError:
            return None

    @property
    def place(self) -> tuple[int, int]:
        """An order never takes the place of a later one."""
        return self.round, VERBS.index(self.verb)

    def __str__(self) -> str:
        return f"{self.round} {self.verb} {self.seconds:.3f}"


def settings(*, patience: float, grace: float, recovery: str, order_file: str, message_file: str) -> str:
    """`recovery` is `-` if the user has set that variable."""
    return f"{patience:g} {grace:g} {recovery} {order_file} {message_file}"
