"""Airflow has no public way to see a mapped task's arguments, or to build a task's instances."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from airflow_volcano.errors import SpecError

INTERNALS = ("operator_class", "partial_kwargs", "expand_input.value", "unmap")


def is_a(task: Any, class_name: str) -> bool:
    """By name, since importing those classes loads the Kubernetes client."""
    kind = task.operator_class if is_mapped(task) else type(task)
    return any(base.__name__ == class_name for base in kind.__mro__)


def is_mapped(task: Any) -> bool:
    if not any(base.__name__ == "MappedOperator" for base in type(task).__mro__):
        return False
    try:
        attrgetter(*INTERNALS)(task)
    except AttributeError as error:
        # Going on would give the gang a wrong size.
        raise SpecError(
            f"The mapped task {task.task_id} can't join a gang: this Airflow has changed how tasks are "
            f"mapped ({error}). Upgrade the Volcano provider, or write the tasks out without expand()."
        ) from None
    return True


def argument(task: Any, name: str) -> Any:
    return task.partial_kwargs.get(name) if is_mapped(task) else getattr(task, name, None)


def set_argument(task: Any, name: str, value: Any) -> None:
    if is_mapped(task):
        task.partial_kwargs[name] = value
    else:
        setattr(task, name, value)


def expanded_over(task: Any, *, of_function: bool = False) -> Any:
    """What `expand` or `expand_kwargs` was given: for the operator, or for a decorated task's function."""
    return (task.op_kwargs_expand_input if of_function else task.expand_input).value


def instance_of(task: Any, mapped_arguments: dict[str, Any]) -> Any:
    """A copy of the operator, as a worker makes it before it renders the templates."""
    return (task.unmap(mapped_arguments) if is_mapped(task) else task).prepare_for_execution()
