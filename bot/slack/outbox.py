"""Posts each message to a thread at most once, using an idempotency key in the message metadata."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from bot.slack.authors import identify_author
from bot.slack.client import Identity, Json, SlackClient, SlackRefusalError

log = structlog.get_logger()

NO_PREVIEWS = {"unfurl_links": False, "unfurl_media": False}
_EVENT_TYPE = "cognipeer_post"
_LEASE_RECHECK_THRESHOLD = 1

_PREFETCH_TTL = 2
_NOT_PREFETCHED: tuple[float, list[Json]] = (0, [])

LeaseCheck = Callable[[], Awaitable[None]]


def build_metadata(key: str, **payload: Any) -> Json:
    """Return message metadata. `payload` must contain no message text: the workspace can read it."""
    return {"event_type": _EVENT_TYPE, "event_payload": {"key": key, **payload}}


def get_payload(message: Json) -> Json:
    metadata = message.get("metadata") or {}
    return metadata.get("event_payload") or {} if metadata.get("event_type") == _EVENT_TYPE else {}


class Outbox:
    """If `is_recovering`, an earlier attempt may have posted. `check_lease` raises if the lease was lost.

    If `thread_ts` is None, posts go to the channel, and its history is read from `since` on.
    """

    def __init__(
        self,
        slack: SlackClient,
        identity: Identity,
        channel: str,
        thread_ts: str | None,
        *,
        is_recovering: bool,
        check_lease: LeaseCheck,
        since: float = 0,
    ) -> None:
        self.slack = slack
        self.channel = channel
        self.thread_ts = thread_ts
        self.is_recovering = is_recovering
        self.check_lease = check_lease
        self._identity = identity
        self._since = since
        self._ts_by_key: dict[str, str] = {}
        self._prefetched = _NOT_PREFETCHED

    async def prefetch_messages(self) -> list[Json]:
        """Read the thread, and let the next `read_messages` reuse the result if it follows at once."""
        messages = await self.read_messages()
        self._prefetched = (time.monotonic() + _PREFETCH_TTL, messages)
        return messages

    async def read_messages(self, oldest: str | None = None, required_ts: str = "") -> list[Json]:
        """Return the messages from `oldest` on. Use a prefetched read only if it reaches `required_ts`."""
        (expires_at, messages), self._prefetched = self._prefetched, _NOT_PREFETCHED
        if time.monotonic() < expires_at and any(message["ts"] >= required_ts for message in messages):
            return [message for message in messages if message["ts"] >= (oldest or "")]
        if self.thread_ts:
            return await self.slack.fetch_replies(self.channel, self.thread_ts, oldest)
        return await self.slack.fetch_history(self.channel, f"{self._since:.6f}")

    async def list_own_messages(self) -> list[Json]:
        return [message for message in await self.read_messages() if self.is_own_post(message)]

    def is_own_post(self, message: Json) -> bool:
        """Return whether the bot posted `message`. Exclude the root, which a script may have posted."""
        return identify_author(self._identity, message).is_self and message["ts"] != self.thread_ts

    async def find_post(self, key: str) -> Json | None:
        """Return the message that an earlier attempt posted with `key`, if any."""
        existing = await self.list_own_messages() if self.is_recovering else []
        return next((message for message in existing if get_payload(message).get("key") == key), None)

    async def post_once(self, key: str, content: Json, **payload: Any) -> str | None:
        """Post `content` unless `key` was posted. Return its `ts`, or None if Slack rejects it."""
        if key not in self._ts_by_key and (existing := await self.find_post(key)):
            self._ts_by_key[key] = existing["ts"]
        return await self.post_new(key, content, **payload)

    async def post_new(self, key: str, content: Json, **payload: Any) -> str | None:
        """Post as `post_once` does, for a caller that has already called `find_post`."""
        if key not in self._ts_by_key:
            try:
                self._ts_by_key[key] = await self.post_message(content, build_metadata(key, **payload))
            except SlackRefusalError as refusal:
                log.warning("post_refused", code=refusal.code)
        return self._ts_by_key.get(key)

    async def post_message(self, content: Json, metadata: Json, *, is_best_effort: bool = False) -> str:
        return await self.create_message(
            "chat.postMessage", is_best_effort=is_best_effort, metadata=metadata, **content, **NO_PREVIEWS
        )

    async def create_message(self, method: str, *, is_best_effort: bool, **args: Any) -> str:
        """Call `method`, which creates a message, and return the message's `ts`."""
        started_at, call = (
            time.monotonic(),
            self.slack.call_best_effort if is_best_effort else self.slack.call,
        )
        self._prefetched = _NOT_PREFETCHED
        await self.check_lease()
        ts = str((await call(method, channel=self.channel, thread_ts=self.thread_ts, **args))["ts"])
        # The lease can expire after the first check, most likely during a rate-limit delay.
        if time.monotonic() - started_at > _LEASE_RECHECK_THRESHOLD:
            try:
                await self.check_lease()
            except Exception:
                await self._delete_stale_post(ts)
                raise
        return ts

    async def update_message(self, ts: str, content: Json, metadata: Json | None = None) -> bool:
        await self.check_lease()
        try:
            await self.slack.call("chat.update", channel=self.channel, ts=ts, metadata=metadata, **content)
        except SlackRefusalError as refusal:
            log.warning("edit_refused", code=refusal.code)
            return False
        return True

    async def delete_message(self, ts: str, channel: str | None = None) -> bool:
        await self.check_lease()
        try:
            await self.slack.call("chat.delete", channel=channel or self.channel, ts=ts)
        except SlackRefusalError as refusal:
            return refusal.code == "message_not_found"
        return True

    async def end_stream(self, ts: str) -> None:
        """Stop the stream of message `ts`, if it is still open."""
        with contextlib.suppress(SlackRefusalError):
            await self.slack.call("chat.stopStream", channel=self.channel, ts=ts)

    async def _delete_stale_post(self, ts: str) -> None:
        """Delete message `ts`, posted after the lease was lost, unless the new lease holder relies on it."""
        payloads = {message["ts"]: get_payload(message) for message in await self.list_own_messages()}
        if (payload := payloads.pop(ts, None)) is None:
            return
        if not payload:
            await self.end_stream(ts)
        if not payload or any(payload.items() <= other.items() for other in payloads.values()):
            with contextlib.suppress(SlackRefusalError):
                await self.slack.call("chat.delete", channel=self.channel, ts=ts)
