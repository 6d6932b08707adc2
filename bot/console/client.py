"""The Console's agent API, for both API versions. Only idempotent calls are retried here."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from httpx_sse import EventSource

from bot.console import models
from bot.console.errors import (
    UNRECOGNIZED_RESPONSE,
    ConsoleError,
    ConsoleRefusalError,
    ConsoleUnavailableError,
    IdentityRefusalError,
    SessionNotFoundError,
    attribute_to_user,
)
from bot.console.models import Agent, Budget, Event, File, Response, Run, Session
from bot.console.response_stream import read_response_stream
from bot.console.transport import (
    STREAM_READ_TIMEOUT,
    AccessObserver,
    Observer,
    Transport,
    parse_response,
    retry_idempotent_call,
)
from bot.console.user_tokens import UserTokenSigner

# The name, in a run's metadata, of the idempotency key that it was sent with.
TURN_KEY = "slack_turn"

_PAGE_SIZE = 100
# The Console ends a turn after 30 minutes.
_MAX_TURN_DURATION = 35 * 60
_MAX_UPLOAD_DURATION = 10 * 60
_NO_ACTIVE_RUN_CODES = {"agent_run_not_found", "agent_run_already_terminal"}


class ConsoleClient:
    """Use as `async with`. `observe` receives each call's route and result.

    A 404 for a session or a run is raised only if a read `confirmation_delay` seconds later confirms it.
    With a `signer`, a method that takes a `user_id` runs as that person.
    """

    def __init__(
        self,
        origin: str,
        api_key: str,
        observe: Observer = lambda route, result: None,
        *,
        request_timeout: float = 30,
        confirmation_delay: float = 2,
        signer: UserTokenSigner | None = None,
    ) -> None:
        self.signer = signer
        self._http = Transport(origin, api_key, observe, request_timeout, signer)
        self._confirmation_delay = confirmation_delay

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    def set_access_observer(self, observer: AccessObserver) -> None:
        self._http.observe_access = observer

    async def detect_api_version(self) -> int | None:
        """Return 3 or 4, or None for a Console without the sessions API."""
        for api_version, path in ((4, "/agents/runs"), (3, "/agents/sessions")):
            try:
                await self._http.fetch_resource(models.Page[Any], path, limit=1)
                return api_version
            except ConsoleRefusalError as refusal:
                # A Console without the route parses its last segment as an agent key.
                if refusal.code != "agent_not_found":
                    raise
        return None

    async def probe_delegation(self) -> str | None:
        """Send an expired user token. Return the code of its refusal, or None if the Console ignores it."""
        assert self.signer
        try:
            await self._http.send_request(
                models.AgentList, "GET /agents", headers=self.signer.build_expired_headers()
            )
        except ConsoleError as error:
            if isinstance(attribute_to_user(error), IdentityRefusalError):
                return error.code
            raise
        return None

    async def list_agents(self) -> list[Agent]:
        return (await self._http.fetch_resource(models.AgentList, "/agents")).agents

    async def get_agent(self, key: str) -> Agent:
        return (await self._http.fetch_resource(models.AgentEnvelope, "/agents/{}", key)).agent

    async def create_session(
        self, agent: str, title: str | None, metadata: dict[str, str], user_id: str | None
    ) -> Session:
        body = {"agent": agent, "metadata": metadata} | ({"title": title} if title else {})
        return await self._http.send_request(Session, "POST /agents/sessions", body=body, user_id=user_id)

    async def list_sessions(self) -> AsyncGenerator[Session]:
        """Yield sessions newest first, fetching a page at a time."""
        cursor = None
        while True:
            page = await self.fetch_session_page(None, cursor)
            for session in page.data:
                yield session
            if not (cursor := page.next_cursor):
                return

    async def fetch_session_page(self, status: str | None, cursor: str | None) -> models.Page[Session]:
        return await self._http.fetch_resource(
            models.Page[Session], "/agents/sessions", status=status, limit=_PAGE_SIZE, after=cursor
        )

    async def get_session(self, session_id: str) -> Session:
        async with self._confirm_missing_session(session_id):
            return await self._http.fetch_resource(Session, "/agents/sessions/{}", session_id)

    async def set_budget(
        self,
        session_id: str,
        budget: Budget | None,
        *,
        resume: bool,
        user_id: str | None,
        context: dict[str, str] | None = None,
    ) -> Session | Run:
        """Set the session's `budget`. Pass `context` with `resume`: a resumed turn does not inherit it."""
        body = {"budget": budget.model_dump() if budget else None, "resume": resume} | _wrap_context(context)
        async with self._confirm_missing_session(session_id):
            route = "PATCH /agents/sessions/{}"
            return (
                await self._http.send_request(
                    models.RunOrSession, route, session_id, body=body, user_id=user_id
                )
            ).root

    async def delete_session(self, session_id: str) -> None:
        async with self._confirm_missing_session(session_id):
            await self._http.send_request(models.Deletion, "DELETE /agents/sessions/{}", session_id)

    async def create_response(
        self,
        *,
        agent: str,
        session_id: str,
        text: str,
        file_ids: Sequence[str],
        context: dict[str, str],
        key: str | None,
        user_id: str | None,
        on_run: Callable[[str], None],
        on_text: Callable[[str], bool],
        metadata: dict[str, str] | None = None,
    ) -> Run | Response:
        """Send a message and return its latest state, which need not be final.

        With a `key` the turn runs in the background and can be sent again safely; v4 also streams it.
        Without one the call waits for the turn, for v3 agents that have background mode off.
        Once `on_text` returns False the stream is closed, and the run continues.
        """
        parts = [{"type": "input_text", "text": text}]
        parts += [{"type": "input_file", "file_id": file_id} for file_id in file_ids]
        body = {
            "model": agent,
            "session_id": session_id,
            "input": [{"role": "user", "content": parts}],
            "background": key is not None,
            **_wrap_context(context),
        } | ({"stream": True, "metadata": {TURN_KEY: key, **(metadata or {})}} if key else {})
        async with (
            self._confirm_missing_session(session_id),
            self._http.open_response(
                "POST /agents/responses",
                deadline=_MAX_TURN_DURATION,
                # A synchronous call sends no data until its turn ends.
                read_timeout=STREAM_READ_TIMEOUT if key else None,
                body=body,
                user_id=user_id,
                headers={"Idempotency-Key": key} if key else None,
            ) as response,
        ):
            if response.headers.get("Content-Type", "").startswith("text/event-stream"):
                return await read_response_stream(EventSource(response), on_run, on_text)
            async with asyncio.timeout(self._http.request_timeout):
                return (await parse_response(models.RunOrResponse, response)).root

    async def get_run(self, run_id: str, wait: int | None = None) -> Run | None:
        """Return None for an unknown run. v4 waits up to `wait` seconds for the run to end or pause."""
        for delay in (0, self._confirmation_delay):
            await asyncio.sleep(delay)
            try:
                path = "/agents/runs/{}"
                return await self._http.fetch_resource(Run, path, run_id, extra_time=wait or 0, wait=wait)
            except ConsoleRefusalError as refusal:
                if refusal.code != "agent_run_not_found":
                    raise
        return None

    async def list_runs(
        self, session_id: str | None = None, key: str | None = None, status: str | None = None
    ) -> AsyncGenerator[Run]:
        """Yield runs newest first; v4 only. `key` is the one passed to `create_response`."""
        query: dict[str, Any] = {"session_id": session_id, "status": status, f"metadata[{TURN_KEY}]": key}
        while True:
            page = await self._http.fetch_resource(
                models.Page[Run], "/agents/runs", limit=_PAGE_SIZE, **query
            )
            for run in page.data:
                yield run
            if not page.has_more:
                return
            query["after"] = page.last_id

    async def cancel_run(self, session_id: str, run_id: str | None) -> None:
        """Cancel `run_id`, or else whatever the session runs. Return only on the Console's confirmation."""
        try:
            async with self._confirm_missing_session(session_id):
                await self._send_cancel(session_id, run_id)
        except SessionNotFoundError:
            return
        except ConsoleRefusalError as refusal:
            if refusal.code not in _NO_ACTIVE_RUN_CODES:
                raise
        except ConsoleUnavailableError as error:
            # Early v3 builds lack the route that cancels by session, and return their web app's 404.
            may_lack_route = not run_id and (error.status, error.code) == (404, UNRECOGNIZED_RESPONSE)
            if not may_lack_route or (await self.get_session(session_id)).runtime_status != "idle":
                raise

    async def list_events(self, session_id: str, after: int, types: Sequence[str]) -> list[Event]:
        events: list[Event] = []
        query: dict[str, Any] = {"after": after, "types": ",".join(types), "limit": 1000}
        async with self._confirm_missing_session(session_id):
            while True:
                path = "/agents/sessions/{}/events"
                page = await self._http.fetch_resource(models.EventPage, path, session_id, **query)
                events += page.events
                if not page.has_more:
                    return events
                query["after"] = page.last_seq

    async def stream_events(self, session_id: str, after: int, types: Sequence[str]) -> AsyncGenerator[Event]:
        async with self._http.open_response(
            "GET /agents/sessions/{}/events/stream",
            session_id,
            deadline=None,
            read_timeout=STREAM_READ_TIMEOUT,
            params={"after": after, "types": ",".join(types)},
        ) as response:
            async for frame in EventSource(response).aiter_sse():
                if frame.event in types:
                    yield Event.model_validate(frame.json())

    async def resolve_action(
        self,
        session_id: str,
        action_id: str,
        resolution: dict[str, Any],
        *,
        background: bool,
        user_id: str | None,
        context: dict[str, str] | None = None,
    ) -> Run | Response:
        """Submit `resolution`. A synchronous continuation does not inherit `context`, so it is resent."""
        async with self._confirm_missing_session(session_id):
            result = await self._http.send_request(
                models.RunOrResponse,
                "POST /agents/sessions/{}/actions/{}",
                session_id,
                action_id,
                body=resolution | {"background": background} | _wrap_context(None if background else context),
                user_id=user_id,
                extra_time=0 if background else _MAX_TURN_DURATION,
            )
        return result.root

    async def list_files(self, session_id: str) -> list[File]:
        async with self._confirm_missing_session(session_id):
            path = "/agents/sessions/{}/files"
            return (await self._http.fetch_resource(models.Page[File], path, session_id)).data

    async def upload_file(
        self,
        session_id: str,
        name: str,
        mime_type: str,
        size: int,
        content: AsyncIterable[bytes],
        user_id: str,
    ) -> File:
        # The Console would read a JSON type as its base64 envelope.
        mime_type = "application/octet-stream" if "json" in mime_type else mime_type
        async with self._confirm_missing_session(session_id):
            return await self._http.send_request(
                File,
                "POST /agents/sessions/{}/files",
                session_id,
                extra_time=_MAX_UPLOAD_DURATION,
                params={"name": name},
                headers={"Content-Type": mime_type, "Content-Length": str(size)},
                content=content,
                user_id=user_id,
            )

    async def download_file(self, session_id: str, file_id: str) -> AsyncGenerator[bytes]:
        """Yield the file's bytes. The caller sets the deadline, since it consumes them."""
        async with (
            self._confirm_missing_session(session_id),
            self._http.open_response(
                "GET /agents/sessions/{}/files/{}/content",
                session_id,
                file_id,
                deadline=None,
                read_timeout=self._http.request_timeout,
                params={"variant": "original"},
            ) as response,
        ):
            async for chunk in response.aiter_bytes():
                yield chunk

    async def delete_file(self, session_id: str, file_id: str) -> None:
        route = "DELETE /agents/sessions/{}/files/{}"
        try:
            async with self._confirm_missing_session(session_id):
                await self._http.send_request(models.Deletion, route, session_id, file_id)
        except ConsoleRefusalError as refusal:
            if refusal.code != "file_not_found":
                raise

    async def rate_answer(
        self,
        session_id: str,
        message_id: str,
        rating: str,
        user_id: str,
        reasons: list[str] | None = None,
        comment: str = "",
    ) -> None:
        route = "PUT /agents/sessions/{}/messages/{}/feedback"
        fields = {"rating": rating, "reasons": reasons, "comment": comment}
        body = {name: value for name, value in fields.items() if value}
        async with self._confirm_missing_session(session_id):
            await self._http.send_request(
                models.Feedback, route, session_id, message_id, body=body, user_id=user_id
            )

    @retry_idempotent_call
    async def _send_cancel(self, session_id: str, run_id: str | None) -> None:
        if run_id:
            await self._http.send_request(Run, "POST /agents/runs/{}/cancel", run_id, body={})
        else:
            route = "POST /agents/conversations/{}/cancel"
            await self._http.send_request(models.Cancellation, route, session_id, body={})

    @asynccontextmanager
    async def _confirm_missing_session(self, session_id: str) -> AsyncIterator[None]:
        """Verify a `session_not_found` error, which the Console also returns for a failed database lookup."""
        try:
            yield
        except SessionNotFoundError as error:
            await asyncio.sleep(self._confirmation_delay)
            # While the database fails, the list fails with a 5xx.
            await self._http.fetch_resource(models.Page[Any], "/agents/sessions", limit=1)
            await self._http.fetch_resource(Session, "/agents/sessions/{}", session_id)
            raise ConsoleUnavailableError(error.status, "session_lookup_failed") from None


def _wrap_context(context: dict[str, str] | None) -> dict[str, Any]:
    return {"runtime_context": {"metadata": context}} if context else {}
