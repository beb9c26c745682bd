"""Jinja for manifests and commands, which are full of braces that aren't Jinja's."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.compat.tries import is_resumed
from airflow_volcano.errors import SpecError
from airflow_volcano.spec.parse import load
from airflow_volcano.spec.parse.scalars import RenderedValue, model_fields
from airflow_volcano.spec.roles import Role

if TYPE_CHECKING:
    import jinja2

    from airflow_volcano.compat import Context

_NOT_A_COMMENT = "\ue000\ue001"
_NOT_PYTHON = "\ue002"
#: A function's arguments. They are Python's values and not a job's fields, so Airflow's own rules apply.
_PYTHON_ARGUMENTS = ("op_args", "op_kwargs")
#: A Variable that was deleted looks like one whose backend is down, so the wait has an end.
_RENDER_SECONDS = 24 * 3600


class TemplatedOperator(compat.BaseOperator):
    """Has no `template_ext`: Airflow would take any argument that ends in `.yaml` for a template file."""

    def render_template(
        self,
        content: Any,
        context: Context,
        jinja_env: jinja2.Environment | None = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        if id(content) in (seen_oids or ()):
            return content
        env = jinja_env or self.get_template_env()
        if isinstance(content, Role):
            # Airflow renders in place, and tasks share roles.
            role = super().render_template(copy.copy(content), context, env, seen_oids)
            vars(role).update({name: _whole(value) for name, value in vars(role).items()})
            return role
        argument = next((name for name in self.template_fields if getattr(self, name, None) is content), None)
        if argument in _PYTHON_ARGUMENTS:
            env = env.overlay()
            env.extend(for_python=True)
        content = model_fields(content)
        if isinstance(content, compat.XComArg):
            return self._patiently(partial(super().render_template, content, context, env), context)
        if not isinstance(content, str):
            return super().render_template(content, context, env, seen_oids)
        rendered = self._patiently(partial(self._render_text, content, context, env), context)
        # A manifest's own reader keeps 1.10 as it is.
        return _whole(rendered) if argument not in (None, "manifest") else rendered

    def _patiently(self, render: Callable[[], Any], context: Context) -> Any:
        """A task that resumes has rendered this before, and has a job. An outage must not fail it."""
        if not is_resumed(context.get("ti")):
            return render()
        import tenacity
        from jinja2 import TemplateError

        def warn(state: tenacity.RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            self.log.warning("Could not render a template. The job runs on, and we try again. %r", error)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type() & tenacity.retry_if_not_exception_type(TemplateError),
            wait=tenacity.wait_exponential(max=30),
            stop=tenacity.stop_after_delay(_RENDER_SECONDS),
            before_sleep=warn,
            reraise=True,
        )(render)

    def _render_text(self, content: str, context: Context, env: jinja2.Environment) -> Any:
        from jinja2.nativetypes import NativeEnvironment, native_concat

        text = content.replace("${#", "$" + _NOT_A_COMMENT)
        if env.comment_end_string not in text:
            text = text.replace("{#", _NOT_A_COMMENT)
        if not any(
            s in text for s in (env.variable_start_string, env.block_start_string, env.comment_start_string)
        ):
            return content
        env = env.overlay(keep_trailing_newline=True)
        if not isinstance(env, NativeEnvironment) or hasattr(env, "for_python"):
            rendered = super().render_template(text, context, env)
            return rendered.replace(_NOT_A_COMMENT, "{#") if isinstance(rendered, str) else rendered

        # With render_template_as_native_obj, Jinja reads its output as Python, and "1.10" becomes 1.1.
        values: list[Any] = []
        env.finalize = lambda value: values.append(value) or value  # type: ignore[func-returns-value]
        rendered = super().render_template(_NOT_PYTHON + text, context, env)
        rendered = rendered.removeprefix(_NOT_PYTHON).replace(_NOT_A_COMMENT, "{#")
        if len(values) == 1 and not isinstance(values[0], str) and str(values[0]) == rendered.strip():
            return values[0]
        if isinstance(value := native_concat([rendered]), list | tuple | dict):
            rendered = RenderedValue(rendered)
            rendered.value = value
        return rendered

    def read_manifest(self, manifest: Any, context: Context | None) -> list[dict[str, Any]]:
        """A manifest's objects. Airflow has rendered a text or a dict, but of a file only its path."""
        if not load.is_path(manifest):
            return load.parse(manifest)
        path = find_file(manifest, self.get_dag())
        text = load.read_text(path)
        if context is None:
            return load.parse(text, str(path))
        from jinja2 import TemplateError

        try:
            return load.parse(self.render_template(text, context), str(path))
        except TemplateError as error:
            line = f", line {number}" if (number := getattr(error, "lineno", None)) else ""
            advice = "Put braces that aren't Jinja's between {% raw %} and {% endraw %}."
            raise SpecError(f"{path}{line}: Jinja can't render this: {error}. {advice}") from None


def _whole(rendered: Any) -> Any:
    """A template for a whole argument gives the list or the dict that it spells."""
    return rendered.value if isinstance(rendered, RenderedValue) else rendered


def find_file(name: Any, dag: Any, argument: str = "manifest") -> Path:
    """Beside the DAG's file, in its `template_searchpath`, or in the working directory."""
    folders = [*([dag.folder, *(dag.template_searchpath or ())] if dag else ()), Path.cwd()]
    candidates = list(dict.fromkeys(Path(folder, Path(name).expanduser()) for folder in folders))
    if found := next(filter(Path.exists, candidates), None):
        return found
    places = ", ".join(map(str, dict.fromkeys(folders)))
    raise SpecError(f"{argument}: there is no file {name}. Looked in {places}.")
