"""`@task.volcano`: runs a function on every rank of a gang, and returns what rank 0 returned."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.decorators import result, source, transport
from airflow_volcano.decorators.context import by_name, the_rest
from airflow_volcano.decorators.include import Archive, left_behind, pack
from airflow_volcano.errors import SpecError
from airflow_volcano.operators.job import VolcanoJobOperator
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.roles import Role
from airflow_volcano.task.results import value as results

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.records import JobRef, Outcome
    from airflow_volcano.spec.bundle import Bundle

#: `default_args` may hold these for other operators, so they follow `use_pod_defaults`.
_SENT_ALONG = ("include", "requirements")


class VolcanoFunctionOperator(compat.DecoratedOperator, VolcanoJobOperator):
    """The operator behind `@task.volcano`. docs/python-functions.md describes it.

    :param python_command: What starts Python in a pod. The program and its options are appended.
    :param include: Modules, packages and files from beside the DAG, to send along.
    :param requirements: Lines of a requirements file, which pip installs before the function starts.
    """

    custom_operator_name = "@task.volcano"
    template_fields: Sequence[str] = (
        *compat.DecoratedOperator.template_fields,
        *VolcanoJobOperator.template_fields,
        "python_command",
        "include",
        "requirements",
    )

    def __init__(
        self,
        *,
        python_command: Sequence[str] = ("python3",),
        include: Sequence[str] | None = None,
        requirements: Sequence[str] | None = None,
        do_xcom_push: bool = True,
        **kwargs: Any,
    ) -> None:
        # Shards have no one result.
        super().__init__(do_xcom_push=do_xcom_push and kwargs.get("completions") is None, **kwargs)
        self.python_command = python_command
        self.include = include
        self.requirements = requirements
        defaults = kwargs.get("default_args") or {}
        offered = [name for name in _SENT_ALONG if getattr(self, name) is None and defaults.get(name)]
        for name in offered if self.use_pod_defaults else ():
            setattr(self, name, defaults[name])
        if isinstance(python_command, str) or not python_command:
            raise SpecError(
                f'python_command must be a list, such as ["python3"], not {quoted(python_command)}.'
            )
        if self.framework == "mpi":
            raise SpecError(
                "@task.volcano starts the function in every pod, and with MPI only mpirun may start ranks. "
                'Use VolcanoJobOperator with framework="mpi".'
            )
        self._check_lists()
        # Only a worker needs the source, so a DAG still loads without it.
        with suppress(source.NoSourceError):
            source.describe(self.python_callable)

    def check_arguments(self) -> None:
        if self.cmds or self.arguments:
            raise SpecError(
                "@task.volcano takes no cmds or arguments, since it runs the function. "
                "To choose the interpreter or a launcher, set python_command."
            )
        super().check_arguments()

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        self._check_lists()
        function, args = self.python_callable, list(self.op_args)
        archive = pack([str(entry) for entry in self.include], self._folders()) if self.include else None
        self._warn_of_what_stays_behind(archive)
        kwargs = {**by_name(function, args, context), **self.op_kwargs}
        self._call = transport.encode(
            source.describe(function),
            args,
            kwargs,
            context=the_rest(function, kwargs, context),
            archive=archive,
            requirements=[str(line) for line in self.requirements or ()],
        )
        bundle = super().compose(context, hook)
        transport.install(
            bundle.job,
            self._call,
            python=[str(word) for word in self.python_command],
            spared={role.name for role in map(Role.of, self.roles or ()) if role.cmds or role.arguments},
        )
        return bundle

    def after_naming(self, bundle: Bundle) -> None:
        transport.complete(bundle.job, self._call, result=self.do_xcom_push)
        super().after_naming(bundle)

    def read_result(self, hook: VolcanoHook, ref: JobRef, outcome: Outcome) -> Any:
        message = results.read(hook, ref, outcome, self.log)
        if message is None or outcome.result is None:
            return None
        return result.read(message, hook, ref, outcome.result, self.python_callable.__name__)

    def _check_lists(self) -> None:
        for name, example in (("include", "helpers"), ("requirements", "tqdm==4.67.1")):
            if isinstance(value := getattr(self, name), str | bytes | os.PathLike | Mapping):
                raise SpecError(
                    f'{name} must be a list, such as ["{example}"], not a {type(value).__name__}.'
                )

    def _folders(self) -> list[Path]:
        """Where included files are looked for."""
        dag, own = self.get_dag(), Path(inspect.getfile(self.python_callable)).parent
        folders: list[Any] = [dag.folder, own, *(dag.template_searchpath or ())] if dag else [own]
        return list(dict.fromkeys(map(Path, folders)))

    def _warn_of_what_stays_behind(self, archive: Archive | None) -> None:
        if missing := left_behind(source.imports(self.python_callable), archive, self._folders()):
            self.log.warning(
                "The function imports %s from beside the DAG. Add it to include, unless the image has it.",
                ", ".join(missing),
            )


def volcano_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **kwargs: Any
) -> Any:
    """Run the function as a Volcano job. The arguments are those of `VolcanoFunctionOperator`."""
    return compat.task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=multiple_outputs,
        decorated_operator_class=VolcanoFunctionOperator,
        # Airflow takes from `default_args` only what is not given.
        **{**dict.fromkeys((*_SENT_ALONG, "cmds", "arguments")), **kwargs},
    )
