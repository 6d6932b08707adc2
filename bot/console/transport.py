"""HTTP for the Console client: one connection pool, deadlines, safe retries, and translated errors."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import httpx
import stamina
from httpx_aiohttp import HttpxAiohttpClient
from pydantic import BaseModel, ValidationError

from bot.console.errors import (
    UNRECOGNIZED_RESPONSE,
    ConsoleBusyError,
    ConsoleError,
    ConsoleUnavailableError,
    attribute_to_user,
    parse_error_response,
)
from bot.console.user_tokens import UserTokenSigner

API_PATH = "/api/client/v1"
# The Console pings a stream every 15 s, so a longer idle time indicates a dead connection.
STREAM_READ_TIMEOUT = 45
_CONNECT_TIMEOUT = 10
_MAX_INLINE_RETRY_DELAY = 2.0

Observer = Callable[[str, str], None]
# Receives each rejection of the token or the address, and None for each successful call.
AccessObserver = Callable[[ConsoleError | None], None]
Model = TypeVar("Model", bound=BaseModel)


def _get_retry_delay(error: BaseException) -> bool | float:
    """Return whether or when to retry `error`. The caller handles long delays without holding a task."""
    if not isinstance(error, ConsoleUnavailableError | ConsoleBusyError):
        return False
    if error.retry_after is None:
        return True
    return error.retry_after if error.retry_after <= _MAX_INLINE_RETRY_DELAY else False


retry_idempotent_call = stamina.retry(
    on=_get_retry_delay, attempts=3, timeout=10, wait_initial=0.05, wait_jitter=0.1
)


class _IgnoredCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """The API uses none, and looking for them costs a sixth of a call's CPU time."""


class _HttpClient(HttpxAiohttpClient):
    """httpx's own pool takes CPU in proportion to the open streams, so aiohttp is the transport."""

    cookies: Any = _IgnoredCookies()


class Transport:
    """`request_timeout` is the default deadline of a whole call, in seconds."""

    def __init__(
        self,
        origin: str,
        api_key: str,
        observe: Observer,
        request_timeout: float,
        signer: UserTokenSigner | None,
    ) -> None:
        self._signer = signer
        self.request_timeout = request_timeout
        self._base_url = origin + API_PATH
        self._observe = observe
        self.observe_access: AccessObserver = lambda _: None
        self._headers = {
            "Authorization": f"Bearer {api_key}",
            "User-Agent": "cognipeer-slack",
            "Accept": "*/*",
            # A proxy that compresses a stream buffers it.
            "Accept-Encoding": "identity",
        }
        self._http = _HttpClient(limits=httpx.Limits(max_connections=None))

    async def close(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def open_response(
        self,
        route: str,
        *ids: str,
        deadline: float | None,
        read_timeout: float | None = None,
        body: object = None,
        user_id: str | None = None,
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> AsyncIterator[httpx.Response]:
        """Yield a successful response, unread. `route` has the form "GET /agents/runs/{}".

        `deadline` covers the whole block. A generator that yields inside the block must pass None.
        With delegation, the call runs as `user_id`. Without `user_id`, it is the bot's own.
        """
        method, path = route.split()
        url = self._base_url + path.format(*(quote(part, safe="") for part in ids))
        if body is not None:
            # Slack can deliver a lone surrogate, which UTF-8 cannot encode.
            content = json.dumps(body, ensure_ascii=False, allow_nan=False).encode(errors="replace")
            options["content"], headers = content, {"Content-Type": "application/json"} | (headers or {})
        if self._signer:
            headers = await self._signer.build_headers(user_id) | (headers or {})
        timeouts = {"timeout": httpx.Timeout(read_timeout, connect=_CONNECT_TIMEOUT).as_dict()}
        request = httpx.Request(
            method, url, headers=self._headers | (headers or {}), extensions=timeouts, **options
        )
        try:
            async with (
                asyncio.timeout(deadline),
                _close_on_exit(await self._http.send(request, stream=True)) as response,
            ):
                self._observe(route, str(response.status_code))
                if not response.is_success:
                    async with asyncio.timeout(self.request_timeout):
                        content = await response.aread()
                    failure = parse_error_response(
                        response.status_code, content, response.headers.get("Retry-After")
                    )
                    if self._signer and user_id is not None:
                        failure = attribute_to_user(failure)
                    if failure.is_access_denied:
                        self.observe_access(failure)
                    raise failure
                self.observe_access(None)
                yield response
        except (json.JSONDecodeError, UnicodeDecodeError, ValidationError) as error:
            raise ConsoleUnavailableError(200, UNRECOGNIZED_RESPONSE) from error
        # The transport does not translate every aiohttp error, such as a malformed status line.
        except (httpx.RequestError, aiohttp.ClientError, TimeoutError) as error:
            self._observe(route, "no_answer")
            raise ConsoleUnavailableError(0, "no_answer", type(error).__name__) from error

    async def send_request(
        self, model: type[Model], route: str, *ids: str, extra_time: float = 0, **options: Any
    ) -> Model:
        """Make one attempt. `extra_time` extends the deadline for a call that the Console holds open."""
        deadline = self.request_timeout + extra_time
        async with self.open_response(route, *ids, deadline=deadline, **options) as response:
            return await parse_response(model, response)

    @retry_idempotent_call
    async def fetch_resource(
        self, model: type[Model], path: str, *ids: str, extra_time: float = 0, **query: Any
    ) -> Model:
        params = {name: value for name, value in query.items() if value is not None}
        return await self.send_request(
            model, f"GET {path}", *ids, extra_time=extra_time, params=params or None
        )


@asynccontextmanager
async def _close_on_exit(response: httpx.Response) -> AsyncIterator[httpx.Response]:
    try:
        yield response
    finally:
        await response.aclose()
        # httpx's stream refers to its response, and that cycle would keep both until a garbage collection.
        response.stream = httpx.ByteStream(b"")


async def parse_response(model: type[Model], response: httpx.Response) -> Model:
    # Pydantic's own JSON parser rejects lone surrogates and deep nesting, which tool arguments can have.
    return model.model_validate(json.loads(await response.aread()))
