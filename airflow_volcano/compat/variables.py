"""Airflow's Variables, read so that an error is never taken for an absence. `Variable.get` does just that."""

from __future__ import annotations

from airflow_volcano import compat


def read_variable(key: str) -> str | None:
    if not compat.is_supervised():
        from airflow.models.variable import Variable
        from airflow.utils.session import create_session

        with create_session() as session:
            row = session.query(Variable).filter_by(key=key).first()
            return row.val if row else None

    from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
    from airflow.sdk.execution_time.comms import ErrorResponse, GetVariable, VariableResult
    from airflow.sdk.execution_time.task_runner import SUPERVISOR_COMMS

    try:
        answer = SUPERVISOR_COMMS.send(GetVariable(key=key))
    except AirflowRuntimeError as error:
        answer = error.error
    if isinstance(answer, VariableResult):
        return answer.value
    assert isinstance(answer, ErrorResponse)
    if answer.error != ErrorType.VARIABLE_NOT_FOUND:
        raise AirflowRuntimeError(answer)
    return None


def write_variable(key: str, text: str, description: str) -> None:
    if compat.is_supervised():
        from airflow.sdk.execution_time.comms import PutVariable
        from airflow.sdk.execution_time.task_runner import SUPERVISOR_COMMS

        SUPERVISOR_COMMS.send(PutVariable(key=key, value=text, description=description))
    else:
        from airflow_volcano.compat import tables

        tables.set_variable(key, text, description)
