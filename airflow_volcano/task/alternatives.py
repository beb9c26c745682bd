"""The ways in which a task may run: with its own arguments, or with one of its `fallbacks`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from airflow_volcano.diagnosis.room import Demand
from airflow_volcano.errors import SpecError, VolcanoError
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import Alternative, Rules, warning
from airflow_volcano.lifecycle.run.preflight import check_queue
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import Identity
from airflow_volcano.task.arguments.fallbacks import with_fallback
from airflow_volcano.task.prepare import prepare
from airflow_volcano.timeouts import within

if TYPE_CHECKING:
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.operators.base import VolcanoBaseOperator
    from airflow_volcano.task.driver import Driver

#: How long a cluster gets to answer, if the task has somewhere else to go.
ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Choice:
    """One alternative, ready to be submitted."""

    number: int
    operator: VolcanoBaseOperator
    hook: VolcanoHook
    bundle: Bundle

    @property
    def namespace(self) -> str:
        return str(self.bundle.job["metadata"]["namespace"])

    @property
    def overrides(self) -> dict[str, object]:
        return {key: value for key, value in self.operator.connection()[1].items() if value is not None}

    @property
    def alternative(self) -> Alternative:
        kind = kind_in([self.bundle.job])
        demand = Demand.of(kind.unsent(self.bundle.job), kind.pod_specs(self.bundle))
        return Alternative(self.number, self.hook.target.conn_id, self.overrides, demand)


class Choices(ExitStack):
    """Each has a hook for its connection. Those that the driver does not take over are closed at the end."""

    def __init__(self, operator: VolcanoBaseOperator, driver: Driver, identity: Identity) -> None:
        super().__init__()
        self._driver, self._identity = driver, identity
        self._operators = [operator, *map(partial(with_fallback, operator), operator.fallbacks or ())]
        self._made: dict[int, Choice] = {}
        # The driver's hook is on the cluster of the try's latest job, whatever the connection says by now.
        latest = driver.rules.history[-1].alternative if driver.rules.history else 0
        self._hooks = {repr(self._operator(latest).connection()): driver.hook}
        self._old_hook, self._has_run = driver.hook, any(each.started_at for each in driver.rules.history)

    def get(self, number: int) -> Choice:
        if number not in self._made:
            driver, operator = self._driver, self._operator(number)
            if (key := repr(operator.connection())) not in self._hooks:
                hook = self._hooks[key] = operator.new_hook()
                self.callback(lambda: None if hook is driver.hook else hook.close())
            rules = replace(driver.rules, alternative=number)
            bundle = prepare(operator, self._hooks[key], driver.context, self._identity, rules)
            self._made[number] = Choice(number, operator, self._hooks[key], bundle)
        return self._made[number]

    def places(self) -> Iterator[Choice]:
        """One for each cluster and namespace in which the task may have a job. Raises if one is in doubt."""
        seen = set()
        for number in range(len(self._operators)):
            choice = self._driver.persist(f"prepare fallback {number}", partial(self.get, number))
            if (place := (id(choice.hook), choice.namespace)) not in seen:
                seen.add(place)
                yield choice

    def first_open(self) -> Choice:
        """The one that is due, unless its queue or its cluster can't take a job and another's can."""
        due = self._driver.rules.alternative
        for number in dict.fromkeys([due, *range(len(self._operators))]) if self.has_fallbacks else ():
            try:
                if not self._would_lose_claims(choice := self.get(number)):
                    queue = choice.alternative.demand.queue
                    blocking.run(within(ANSWER_SECONDS, check_queue(choice.hook.client, queue)))
                    return choice
            except (VolcanoError, asyncio.TimeoutError) as error:
                name = f"Fallback {number}" if number else "The task's first choice"
                self._driver.emit(
                    warning(f"{name} can't take the job. {str(error) or 'Its cluster is silent.'}")
                )
        history = self._driver.rules.history
        return self.get(history[-1].alternative if history and self.has_fallbacks else due)

    def is_near(self, choice: Choice) -> bool:
        """In the cluster and the namespace of the try's latest job."""
        old = self._driver.ref
        return old is not None and choice.hook is self._old_hook and choice.namespace == old.namespace

    def _would_lose_claims(self, choice: Choice) -> bool:
        """They go with the job that they were made for, and may hold its checkpoints."""
        has_claims = kind_in([choice.bundle.job]).has_own_claims(choice.bundle)
        return self._has_run and has_claims and not self.is_near(choice)

    @property
    def has_fallbacks(self) -> bool:
        return len(self._operators) > 1

    def take(self, choice: Choice) -> Rules:
        """Make it the driver's."""
        driver = self._driver
        alternatives = tuple(self._alternatives()) if self.has_fallbacks else ()
        if choice.hook is not driver.hook:
            self.callback(driver.hook.close)
            driver.hook, driver.rules = choice.hook, replace(driver.rules, connection=choice.overrides)
        driver.rules = replace(driver.rules, alternatives=alternatives, alternative=choice.number)
        return driver.rules

    def _alternatives(self) -> Iterator[Alternative]:
        for number in range(len(self._operators)):
            try:
                if not self._would_lose_claims(self.get(number)):
                    yield self.get(number).alternative
            except VolcanoError as error:
                if isinstance(error, SpecError) and self._driver.ti.try_number == 1 and not self._driver.ref:
                    raise SpecError(
                        *(f"fallbacks[{number - 1}]: {text}" for text in error.problems)
                    ) from None
                self._driver.emit(warning(f"Fallback {number} can't be used for now. {error}"))

    def _operator(self, number: int) -> VolcanoBaseOperator:
        """The DAG may have lost a fallback since a job was given it."""
        return self._operators[number if number < len(self._operators) else 0]
