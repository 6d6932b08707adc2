"""The client for all calls to Slack's Web API.

SlackError
├── SlackUnavailableError  no response, or a transient error: the call may have taken effect
│   └── SlackReadError     a rejected read, which must not be treated as an empty result
├── SlackRateLimitError    a best-effort call was rate-limited and had no effect
└── SlackRefusalError      a permanent error; `code` gives the cause
"""

import asyncio
import contextlib
import copy
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from urllib.request import getproxies

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from yarl import URL

from bot import metrics
from bot.fairness import FairLock
from bot.slack.rate_limiter import RateLimiter

Json = dict[str, Any]

_JSON_METHOD_PREFIXES = (
    "chat.post",
    "chat.update",
    "chat.st",
    "chat.append",
    "views.",
    "agents.sessions.",
    "assistant.",
)
# With an organization's token, these need a workspace. A method that takes a channel does not.
_WORKSPACE_METHODS = {
    "bots.info",
    "users.list",
    "users.conversations",
    "usergroups.list",
    "usergroups.users.list",
}
# The timeout for one file transfer, in seconds.
TRANSFER_TIMEOUT = 600
_RATE_LIMIT_CODES = {"ratelimited", "rate_limited"}
_TRANSIENT_ERROR_CODES = {
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "team_added_to_org",
    "org_login_required",
    "update_failed",
    "external_channel_migrating",
    "fetch_members_failed",
}
# Slack advises this page size for history.
_PAGE_SIZE = 200
# Keeps `Retry-After: 0` from causing a tight loop.
_MIN_RETRY_DELAY = 0.1
# These count as transient, so that jobs are retried until the operator replaces the token.
INVALID_TOKEN_CODES = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_SLACK_DOMAINS = ("slack.com", "slack-files.com", "slack-edge.com", "slack-gov.com", "slack-files-gov.com")


class SlackError(Exception):
    def __init__(self, method: str, code: str) -> None:
        super().__init__(f"{method}: {code}")
        self.code = code


class SlackUnavailableError(SlackError):
    pass


class SlackReadError(SlackUnavailableError):
    pass


class SlackRateLimitError(SlackError):
    pass


class SlackRefusalError(SlackError):
    pass


@dataclass(frozen=True)
class Identity:
    """The bot's identity, from `auth.test`. For an org-wide install, `team_id` is the org's id."""

    team_id: str
    user_id: str
    bot_id: str
    enterprise_id: str | None
    workspace_url: str
    scopes: frozenset[str]
    # The workspace install that the database was moved from.
    former_team_id: str | None = None
    former_bot_id: str | None = None

    def owns_session(self, metadata: Mapping[str, str]) -> bool:
        ids = (metadata.get("enterprise_id") or metadata.get("team_id", ""), metadata.get("bot_id", ""))
        return ids in ((self.team_id, self.bot_id), (self.former_team_id, self.former_bot_id))

    @property
    def is_org_install(self) -> bool:
        return self.team_id == self.enterprise_id


class SlackClient:
    """Use as `async with`."""

    def __init__(self, api_url: str, token: str, request_timeout: float = 30) -> None:
        self.rate_limiter = RateLimiter()
        self.token = token
        # No API method reports this feature, so it is assumed until a call fails.
        self.has_agent_view = True
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=256),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=request_timeout),
            # aiohttp reads the variables on a thread for each request, which is wasted without a proxy.
            trust_env=not getproxies().keys().isdisjoint({"http", "https"}),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # The SDK's retry handlers would duplicate a post whose response was lost.
        self.web = AsyncWebClient(token=token, base_url=api_url, session=self.http, retry_handlers=[])
        # The SDK's own choice of proxy ignores `NO_PROXY`, and would override the session's.
        self.web.proxy = None
        self._request_timeout = request_timeout
        self._api_origin = URL(api_url).origin()
        self._retry_locks: dict[str, FairLock] = {}
        # Both are set only for an organization-wide install.
        self.team_id: str | None = None
        self._workspace_clients: dict[str, SlackClient] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.http.close()

    async def load_workspaces(self) -> None:
        """Give each workspace of an organization its own rate limits, on this client's connections."""
        team_ids = [team["id"] async for team in self.iterate_pages("auth.teams.list", "teams", 100)]
        known, clients = self._workspace_clients or {}, {}
        for team_id in sorted(team_ids):
            client = clients[team_id] = known.get(team_id) or copy.copy(self)
            if team_id not in known:
                client.team_id, client.rate_limiter, client._retry_locks = team_id, RateLimiter(), {}
                client.rate_limiter.replica_count = self.rate_limiter.replica_count
        self._workspace_clients = clients

    def get_workspace_client(self, team_id: str | None) -> "SlackClient":
        return (self._workspace_clients or {}).get(team_id or "", self)

    def list_workspace_clients(self) -> list["SlackClient"]:
        return [self] if self._workspace_clients is None else list(self._workspace_clients.values())

    def set_replica_count(self, replica_count: int) -> None:
        for client in (self, *self.list_workspace_clients()):
            client.rate_limiter.replica_count = replica_count

    async def fetch_identity(self) -> Identity:
        response = await self._call_with_retry("auth.test", {})
        scopes = {name.lower(): value for name, value in response.headers.items()}.get("x-oauth-scopes", "")
        return Identity(
            team_id=response["enterprise_id" if response.get("is_enterprise_install") else "team_id"],
            user_id=response["user_id"],
            bot_id=response.get("bot_id", ""),
            enterprise_id=response.get("enterprise_id"),
            workspace_url=response["url"],
            scopes=frozenset(scopes.replace(",", " ").split()),
        )

    async def call(self, method: str, **args: Any) -> AsyncSlackResponse:
        """Call `method` immediately. If it is rate-limited, wait for `Retry-After` and retry."""
        return await self._call_with_retry(method, args)

    async def call_best_effort(self, method: str, **args: Any) -> AsyncSlackResponse:
        """Call `method` once, or raise `SlackRateLimitError`. The caller must check the quota first."""
        if self.rate_limiter.get_retry_delay(_get_bucket(method, args)):
            raise SlackRateLimitError(method, "ratelimited")
        return await self._call_once(method, args)

    async def call_read(self, method: str, **args: Any) -> AsyncSlackResponse:
        """Call `method` as `call` does, but raise `SlackReadError` instead of `SlackRefusalError`."""
        try:
            return await self.call(method, **args)
        except SlackRefusalError as refusal:
            raise SlackReadError(method, refusal.code) from None

    async def iterate_pages(
        self, method: str, field: str, limit: int = 999, **args: Any
    ) -> AsyncGenerator[Any]:
        while True:
            page = await self.call_read(method, limit=limit, **args)
            for item in page[field]:
                yield item
            if not (cursor := page.get("response_metadata", Json()).get("next_cursor")):
                return
            args["cursor"] = cursor

    async def fetch_replies(self, channel: str, root_ts: str, oldest: str | None = None) -> list[Json]:
        """Return a thread's messages from `oldest` on, or none if the thread was deleted."""
        args = {"channel": channel, "ts": root_ts, "oldest": oldest, "inclusive": True}
        try:
            pages = self.iterate_pages(
                "conversations.replies", "messages", 999, include_all_metadata=True, **args
            )
            # Slack returns the root regardless of `oldest`, possibly on every page.
            messages_by_ts = {message["ts"]: message async for message in pages}
        except SlackReadError as error:
            if error.code != "thread_not_found":
                raise
            return []
        return [message for ts, message in messages_by_ts.items() if not oldest or ts >= oldest]

    async def fetch_history(self, channel: str, oldest: str) -> list[Json]:
        """Return a channel's top-level messages after `oldest`, oldest first."""
        args = {"channel": channel, "oldest": oldest, "include_all_metadata": True}
        pages = self.iterate_pages("conversations.history", "messages", _PAGE_SIZE, **args)
        return [message async for message in pages][::-1]

    async def send_response(self, response_url: str, body: Json) -> None:
        if not self.is_slack_url(URL(response_url)):
            raise SlackRefusalError("response_url", "foreign_host")
        await self.post_to_url("response_url", response_url, json=body)

    async def post_to_url(self, name: str, url: str, **body: Any) -> None:
        """POST `body`, without the token, to a `url` issued by Slack. `name` labels metrics and errors."""
        try:
            async with (
                asyncio.timeout(TRANSFER_TIMEOUT if "data" in body else self._request_timeout),
                self.http.post(url, allow_redirects=False, **body) as response,
            ):
                metrics.slack_calls.labels(name, str(response.status)).inc()
                if response.status != 200:
                    raise build_status_error(name, response.status)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SlackUnavailableError(name, "no_answer") from error

    def is_slack_url(self, url: URL) -> bool:
        is_slack_domain = any(f".{url.host}".endswith(f".{domain}") for domain in _SLACK_DOMAINS)
        return url.is_absolute() and (
            url.origin() == self._api_origin or (is_slack_domain and url.scheme == "https")
        )

    async def _call_with_retry(self, method: str, args: Json) -> AsyncSlackResponse:
        bucket = _get_bucket(method, args)
        if bucket not in self._retry_locks:
            try:
                return await self._call_once(method, args)
            except SlackRateLimitError:
                pass
        # After a 429, callers retry serially, so that they do not all get another 429.
        lock = self._retry_locks.setdefault(
            bucket, FairLock(partial(self.rate_limiter.get_retry_delay, bucket))
        )
        is_retry = False
        try:
            while True:
                async with lock.hold_lock(is_retry=is_retry):
                    with contextlib.suppress(SlackRateLimitError):
                        return await self._call_once(method, args)
                is_retry = True
        finally:
            if not lock.is_locked:
                self._retry_locks.pop(bucket, None)

    async def _call_once(self, method: str, args: Json) -> AsyncSlackResponse:
        params = {name: value for name, value in args.items() if value is not None}
        if self.team_id and method in _WORKSPACE_METHODS:
            params["team_id"] = self.team_id
        self.rate_limiter.record_call(method)
        result = "ok"
        try:
            async with asyncio.timeout(self._request_timeout):
                if method.startswith(_JSON_METHOD_PREFIXES):
                    return await self.web.api_call(method, json=params)
                return await self.web.api_call(method, params=params)
        except SlackApiError as cause:
            error = self._translate_error(method, args, cause.response)
            result = error.code
            raise error from None
        except (aiohttp.ClientError, TimeoutError) as cause:
            result = "no_answer"
            raise SlackUnavailableError(method, result) from cause
        finally:
            metrics.slack_calls.labels(method, result).inc()

    def _translate_error(self, method: str, args: Json, response: Any) -> SlackError:
        if not isinstance(response, AsyncSlackResponse):
            return SlackUnavailableError(method, "not_json")
        code = str(response.data.get("error", "")) if isinstance(response.data, dict) else ""
        if response.status_code == 429 or code in _RATE_LIMIT_CODES:
            header = str(response.headers.get("Retry-After", ""))
            self.rate_limiter.block_bucket(
                _get_bucket(method, args), max(int(header), _MIN_RETRY_DELAY) if header.isdecimal() else 1
            )
            return SlackRateLimitError(method, "ratelimited")
        if response.status_code != 200 or not code:
            return SlackUnavailableError(method, f"http_{response.status_code}")
        is_transient = code in _TRANSIENT_ERROR_CODES or code in INVALID_TOKEN_CODES
        return SlackUnavailableError(method, code) if is_transient else SlackRefusalError(method, code)


def build_status_error(name: str, status: int) -> SlackError:
    error_class = SlackUnavailableError if status >= 500 or status == 429 else SlackRefusalError
    return error_class(name, f"http_{status}")


def _get_bucket(method: str, args: Json) -> str:
    """Return the rate-limit bucket of a call. `chat.postMessage` is limited per channel."""
    return f"{method} {args['channel']}" if method == "chat.postMessage" else method
