"""Every error this package raises. Messages say what happened, to which object, and what to do."""

from __future__ import annotations

_MOST_PROBLEMS = 20


class VolcanoError(Exception):
    """The base of all our errors."""

    #: False where another try would end the same way, so that Airflow's retries aren't spent on it.
    retryable = True


class SpecError(VolcanoError, ValueError):
    """The arguments or the manifest are wrong. Holds every problem that was found."""

    retryable = False

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        shown = self.problems[:_MOST_PROBLEMS]
        first = "" if shown == self.problems else f", of which the first {len(shown)} are"
        return "\n".join([f"{len(self.problems)} problems{first}:", *(f"  - {text}" for text in shown)])


class CredentialsError(VolcanoError):
    """The connection, its kubeconfig or its credentials can't be used."""


class NameTakenError(VolcanoError):
    """A fixed name is held by an object that isn't this task's."""


class JobFailedError(VolcanoError):
    """A job ended without success. The fields say why, for callbacks and retry policies."""

    def __init__(
        self,
        message: str,
        code: str = "job-failed",
        *,
        fault_class: str = "job",
        pod: str | None = None,
        node: str | None = None,
        exit_code: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.fault_class = code, fault_class
        self.pod, self.node, self.exit_code = pod, node, exit_code


class KilledError(JobFailedError):
    """The task was marked or cleared."""

    def __init__(
        self, message: str = "The task was stopped from outside before it was done. [killed]"
    ) -> None:
        super().__init__(message, "killed")


class EvictedError(VolcanoError):
    """The task's process was told to end, and Airflow had neither marked nor cleared the task."""

    def __init__(self) -> None:
        super().__init__("This worker was told to stop (SIGTERM), as when its pod is evicted.")


class StuckError(VolcanoError):
    """A job was deleted, and some of its pods don't go."""


class UnreachableError(VolcanoError):
    """The API server gave no answer."""


class ApiError(VolcanoError):
    """The API server answered with an error."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class RefusedError(ApiError):
    """400 or 422: validation or admission refused the request."""

    retryable = False


class UnauthorizedError(ApiError):
    """401, even with fresh credentials."""


class ForbiddenError(ApiError):
    """403: RBAC or a policy says no."""


class NotFoundError(ApiError):
    """404 for an object."""


class NotInstalledError(ApiError):
    """404 for a whole kind: its CRD is missing."""

    retryable = False


class ConflictError(ApiError):
    """409: the name exists, or a precondition failed."""


class ExpiredError(ApiError):
    """410: a watch or a paged list is too far behind to go on."""


class BusyError(ApiError):
    """429 or 5xx: worth another attempt."""
