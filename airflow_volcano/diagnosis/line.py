"""A queue's waiting gangs, in the order in which Volcano's usual plugins take them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from airflow_volcano.diagnosis.evidence import Amounts, Holders, PodGroup
from airflow_volcano.diagnosis.wording import amounts

#: The waits that end when it is the gang's turn. In any other, its place says nothing.
CODES_IN_LINE = frozenset({"queue-full", "queue-closed", "cluster-full", "not-admitted", "unschedulable"})
#: Further back, only a move by a tenth is news. Else each start would be told to every job that waits.
EXACT_PLACES = 20
MOST_HOLDERS = 5


@dataclass(frozen=True, slots=True)
class QueuePosition:
    """Where one gang stands in its queue's line."""

    queue: str
    ahead: int
    asked_ahead: Amounts
    #: The first few of the other groups that the queue has admitted, and how many there are.
    holders: tuple[PodGroup, ...] = ()
    holder_count: int = 0
    #: Set if the groups of other namespaces can't be seen.
    only_namespace: str | None = None
    by_age_alone: bool = False

    def __str__(self) -> str:
        about, asked = "about " * (self.ahead > EXACT_PLACES), amounts(self.asked_ahead)
        ahead = {0: "no job is", 1: "1 job is"}.get(self.ahead, f"{about}{self.ahead:,} jobs are")
        order = "age alone, without the right to read PriorityClasses"
        text = f"In queue {self.queue}, {ahead} ahead of this one{asked and f', asking for {asked}'}. "
        text += f"This is an estimate, by {order if self.by_age_alone else 'priority and then age'}."
        if self.only_namespace:
            text += f" Only namespace {self.only_namespace} was counted, for lack of rights in the others."
        return text

    def is_news_after(self, told: QueuePosition | None) -> bool:
        if told is None or told.only_namespace != self.only_namespace:
            return True
        if min(self.ahead, told.ahead) <= EXACT_PLACES:
            return self != told
        return abs(self.ahead - told.ahead) * 10 >= told.ahead


class Line:
    """The groups of one queue at one moment. It is sorted once, and answers for each in constant time.

    `priorities` has the value of each PriorityClass, and the default under "". None if they can't be read.
    """

    def __init__(
        self,
        queue: str,
        groups: Sequence[PodGroup],
        priorities: Mapping[str, int] | None,
        only_namespace: str | None = None,
    ) -> None:
        known = priorities or {}

        def turn(group: PodGroup) -> tuple[object, ...]:
            # An admitted gang has its share of the queue already. Volcano breaks a tie by name.
            priority = known.get(group.priority_class, known.get("", 0))
            return not group.admitted, -priority, group.created_at or 0, f"{group.namespace}/{group.name}"

        self._queue, self._only_namespace, self._by_age_alone = queue, only_namespace, priorities is None
        self._holders = {group.uid: group for group in Holders.of([g for g in groups if g.holds]).groups}
        self._first_holders = list(self._holders.values())[: MOST_HOLDERS + 1]
        self._ahead: dict[str, tuple[int, Amounts]] = {}
        asked: Counter[str] = Counter()
        for count, group in enumerate(sorted((group for group in groups if group.waits), key=turn)):
            self._ahead[group.uid] = count, dict(asked)
            asked.update(group.min_resources)

    def place_of(self, uid: str) -> QueuePosition | None:
        """None for a group that does not wait."""
        if uid not in self._ahead:
            return None
        holders = tuple(group for group in self._first_holders if group.uid != uid)[:MOST_HOLDERS]
        count = len(self._holders) - (uid in self._holders)
        return QueuePosition(
            self._queue, *self._ahead[uid], holders, count, self._only_namespace, self._by_age_alone
        )
