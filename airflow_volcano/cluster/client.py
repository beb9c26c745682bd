"""Requests to the API server, as raw JSON, with fresh credentials and retries."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, TypeVar

import aiohttp
import msgspec
import tenacity
from yarl import URL

from airflow_volcano.cluster import credentials
from airflow_volcano.cluster.backoff import backoff_seconds
from airflow_volcano.cluster.credentials import Access, Credentials
from airflow_volcano.cluster.refusals import error_from
from airflow_volcano.cluster.resources import Resource
from airflow_volcano.errors import (
    BusyError,
    ConflictError,
    CredentialsError,
    NotFoundError,
    UnauthorizedError,
    UnreachableError,
    VolcanoError,
)
from airflow_volcano.provider import VERSION
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.timeouts import within

Obj = dict[str, Any]
T = TypeVar("T")
TRANSIENT = (BusyError, UnreachableError)
#: Not there, there already, and too old: no errors, but what the caller wanted to know.
_ANSWERS = (404, 409, 410)
#: With the runner in it, a pod is 30 kB. A process keeps the memory that its largest page took.
PAGE_SIZE = 50
PLUGIN_SECONDS = 60
log = logging.getLogger(__name__)


class Client:
    """The HTTP session and the credentials for one cluster."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self._credentials: Credentials | None = None
        self._loading = asyncio.Lock()
        self._accepted, self._refused_since = False, 0.0
        self._logged: set[object] = set()
        # aiohttp's own limit would let streams starve everything else in silence. Deletes never queue.
        self._request_slots = asyncio.Semaphore(32)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": f"airflow-volcano/{VERSION}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def credentials(self, *, refused: Credentials | None = None) -> Credentials:
        async with self._loading:
            held = self._credentials
            if held and held is not refused and time.time() < held.refresh_at:
                return held
            # The first context stays ours, whatever `kubectl config use-context` does meanwhile.
            access = replace(self.access, context=held.context) if held else self.access
            try:
                loading = asyncio.to_thread(credentials.load, access)
                self._credentials = await within(PLUGIN_SECONDS, loading)
            except (CredentialsError, asyncio.TimeoutError) as error:
                why = str(error) or f"The kubeconfig's exec plugin gave no answer in {PLUGIN_SECONDS} s."
                if held is None:
                    raise CredentialsError(self._with_connection(why)) from None
                if held is refused:
                    raise self._refusal(why) from None
                # They are renewed ahead of time, so the old ones may well serve until the next attempt.
                log.warning("Could not renew the credentials yet. %s", self._with_connection(why))
                self._credentials = replace(held, refresh_at=time.time() + 15)
            return self._credentials

    async def title(self) -> str:
        """The cluster, as a log line names it."""
        using = await self.credentials()
        named = {"connection": self.access.conn_id, "context": using.context}
        by = ", ".join(f"{what} {name}" for what, name in named.items() if name)
        return f"cluster {URL(using.server).with_user(None)}" + (f" ({by})" if by else "")

    def _refusal(self, message: str) -> VolcanoError:
        """Credentials that worked and stopped working get as long to recover as the server would."""
        self._refused_since = self._refused_since or time.monotonic()
        recovering = self._accepted and time.monotonic() - self._refused_since < self.access.retry_seconds
        message = self._with_connection(message)
        return UnreachableError(message) if recovering else UnauthorizedError(message, 401)

    def _log_refusal(
        self, status: int, method: str, resource: Resource, part: str | None, action: str
    ) -> None:
        """Many callers do without what is refused. The server's own words may quote a secret."""
        if status not in _ANSWERS and (kind := (status, method, resource, part)) not in self._logged:
            self._logged.add(kind)
            log.info("The API server answered %d when asked to %s.", status, action)

    def _with_connection(self, message: str) -> str:
        return f"Connection {quoted(self.access.conn_id)}: {message}" if self.access.conn_id else message

    @contextmanager
    def _network_errors(self, using: Credentials) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            why = getattr(error.certificate_error, "verify_message", error.certificate_error)
            message = f"The certificate of {using.server} can't be verified: {str(why).rstrip('.')}."
            remedy = "Check the kubeconfig's certificate-authority and tls-server-name."
            raise CredentialsError(self._with_connection(f"{message} {remedy}")) from None
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
            route = f" through the proxy {using.proxy}" if using.proxy else ""
            message = f"No answer from {using.server}{route}: {_reason(error).rstrip('.')}."
            # A proxy's URL may hold its password.
            raise UnreachableError(self._with_connection(re.sub(r"//\S*@", "//", message))) from None

    async def get(self, resource: Resource, namespace: str | None, name: str) -> Obj | None:
        try:
            return await self.request("GET", resource, namespace, name)
        except NotFoundError:
            return None

    async def pages(self, resource: Resource, namespace: str | None, **query: str) -> AsyncIterator[Obj]:
        query = {**query, "limit": str(PAGE_SIZE)}
        while True:
            page = await self.request("GET", resource, namespace, query=query)
            # The items of a built-in kind come without their type.
            for item in page["items"] or ():
                item.setdefault("apiVersion", resource.api_version)
                item.setdefault("kind", resource.kind)
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            query = {**query, "continue": more}

    async def list(self, resource: Resource, namespace: str | None, **query: str) -> list[Obj]:
        return [
            item async for page in self.pages(resource, namespace, **query) for item in page["items"] or ()
        ]

    async def create(self, obj: Mapping[str, Any], *, dry_run: bool = False) -> Obj:
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        namespace = obj.get("metadata", {}).get("namespace")
        return await self.request("POST", Resource.of(obj), namespace, query=query, body=obj)

    async def patch(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        body: Mapping[str, Any],
        part: str | None = None,
    ) -> Obj:
        return await self.request("PATCH", resource, namespace, name, part, body=body)

    async def delete(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        uid: str,
        *,
        dependents_first: bool = False,
    ) -> bool:
        """Delete this very object, and all that it owns. False if it was gone already."""
        policy = "Foreground" if dependents_first else "Background"
        body = {"propagationPolicy": policy, "preconditions": {"uid": uid}}
        with suppress(NotFoundError, ConflictError):
            await self.request("DELETE", resource, namespace, name, body=body)
            return True
        return False

    async def request(
        self,
        method: str,
        resource: Resource,
        namespace: str | None,
        name: str | None = None,
        subresource: str | None = None,
        *,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, Any] | None = None,
    ) -> Obj:
        """One request, tried again while the fault may pass. Every caller's request is safe to repeat."""

        async def attempt() -> Obj:
            async with (
                nullcontext() if method == "DELETE" else self._request_slots,
                self.open(method, resource, namespace, name, subresource, query=query, body=body) as response,
            ):
                content = await response.read()
            try:
                return msgspec.json.decode(content, type=Obj)
            except msgspec.DecodeError:
                message = f"{response.url.origin()} did not answer in JSON. Is it a Kubernetes API server?"
                raise UnreachableError(self._with_connection(message)) from None

        return await self.with_retries(attempt)

    async def with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        def pause(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            if state.attempt_number == 2:
                log.warning("%s Trying again for up to %d s.", error, self.access.retry_seconds)
            return backoff_seconds(state.attempt_number, error)

        return await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TRANSIENT),
            wait=pause,
            stop=tenacity.stop_after_delay(self.access.retry_seconds),
            reraise=True,
        )(attempt)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        resource: Resource,
        namespace: str | None,
        name: str | None = None,
        subresource: str | None = None,
        *,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One attempt, for reading as a stream. Errors of the network and the server come out as ours."""
        path, query = resource.path(namespace, name, subresource), query or {}
        using = await self.credentials()
        with self._network_errors(using):
            response = await self._send(using, method, path, query, body)
        if response.status == 401:
            response.close()
            using = await self.credentials(refused=using)
            with self._network_errors(using):
                response = await self._send(using, method, path, query, body)
        with self._network_errors(using):
            async with response:
                if response.status >= 300:
                    action = _describe(method, resource, namespace, name, subresource, "watch" in query)
                    error = error_from(
                        response.status, await response.read(), response.headers, action, resource
                    )
                    self._log_refusal(response.status, method, resource, subresource, action)
                    raise self._refusal(str(error)) if response.status == 401 else error
                self._accepted, self._refused_since = True, 0.0
                if self.access.keepalive:
                    _keep_alive(response)
                yield response

    async def _send(
        self,
        using: Credentials,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Mapping[str, Any] | None,
    ) -> aiohttp.ClientResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = [("Content-Type", content_type), *using.impersonation]
        if using.authorization:
            headers.append(("Authorization", using.authorization))
        silence = self.access.silence_seconds
        return await self._session.request(
            method,
            URL(using.server + path, encoded=True).with_query(query),
            data=None if body is None else msgspec.json.encode(body),
            headers=headers,
            ssl=using.tls,
            server_hostname=using.server_name,
            proxy=using.proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=None, connect=min(silence, 15), sock_read=silence),
        )


def _reason(error: BaseException) -> str:
    """aiohttp's own text shows its internal objects."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{error.status} {error.message}"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    if isinstance(error, asyncio.TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _keep_alive(response: aiohttp.ClientResponse) -> None:
    transport = response.connection and response.connection.transport
    if transport and (sock := transport.get_extra_info("socket")):
        with suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def _describe(
    method: str,
    resource: Resource,
    namespace: str | None,
    name: str | None,
    subresource: str | None,
    watch: bool,
) -> str:
    verb = {"POST": "create", "GET": "get" if name else "watch" if watch else "list"}.get(
        method, method.lower()
    )
    what = f"{resource}/{subresource}" if subresource else str(resource)
    where = f"in namespace {namespace}" if namespace and resource.namespaced else None
    return " ".join(filter(None, [verb, what, name, where]))
