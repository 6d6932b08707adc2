"""Reads Slack's history for messages that never arrived as events."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import stamina
import structlog

from bot.intake.receiver import MessageReceiver
from bot.runtime.installation import Installation
from bot.runtime.message_events import DeliveryInfo, convert_to_event
from bot.runtime.timing import Timing
from bot.slack.authors import identify_author
from bot.slack.client import Json, SlackReadError, SlackUnavailableError
from bot.slack.outbox import get_payload
from storage.database import Database
from storage.transaction import Transaction

log = structlog.get_logger()

_DAY = 86_400
# History lists a thread only by its root, so replies are found under roots up to this old...
_MAX_ROOT_AGE = 7 * _DAY
# ...and in the bot's own threads that were active this recently.
_MAX_IDLE_TIME = 30 * _DAY
_BURST_SIZE = 20
_MAX_READ_ATTEMPTS = 3
_DROPPED_EVENTS_PERIOD = 300
_NOT_A_MEMBER_CODES = {"channel_not_found", "not_in_channel", "team_access_not_granted"}

Throttle = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Conversation:
    id: str
    is_dm: bool
    is_external: bool
    team_id: str


@dataclass(frozen=True)
class Backfiller:
    timing: Timing
    db: Database
    installation: Installation
    receiver: MessageReceiver

    async def record_connectivity(self) -> None:
        """Call while Slack can reach the bot. After a gap, Slack may have stopped retrying some events."""

        def record_online_time(tx: Transaction) -> None:
            now = time.time()
            online_at = tx.backfills.swap_last_online_time(now)
            if now - online_at > self.timing.backfill_threshold:
                tx.backfills.add_for_workspace(online_at)

        await self.db.run(record_online_time)

    async def record_dropped_events(self, minute: int) -> None:
        """Slack reports each minute in which the app is over its limit. Adjacent minutes share one read."""
        log.warning("events_dropped", detail="Slack delivers at most 30,000 events an hour.")
        since = minute - minute % _DROPPED_EVENTS_PERIOD
        await self.db.run_with_priority(
            lambda tx: tx.backfills.add_for_workspace(since, since + _DROPPED_EVENTS_PERIOD)
        )

    async def backfill_thread(self, key: str, since_ts: str, *, is_reread: bool) -> None:
        """Without `is_reread`, the replies overtook the thread's first mention and were never routed."""
        if thread := await self.db.run(lambda tx: tx.threads.get_record(key)):
            history = await self.installation.get_client(thread).fetch_replies(
                thread.channel_id, thread.root_ts, since_ts
            )
            channel = await self.installation.directory.get_channel(thread.channel_id)
            conversation = Conversation(
                thread.channel_id, thread.is_dm, channel.is_external or not channel.is_visible, thread.team_id
            )
            await self._replay_messages(conversation, history, is_reread=is_reread)

    async def list_conversations(self, since_ts: str) -> list[Conversation]:
        """Return the conversations that the bot is in, most recently active first."""
        activity = await self.db.run(
            lambda tx: tx.threads.get_channel_activity(float(since_ts) - _MAX_IDLE_TIME)
        )
        types = "public_channel,private_channel,mpim,im"
        found: dict[str, Json] = {}
        for slack in self.installation.slack.list_workspace_clients():
            team_id = slack.team_id or self.installation.identity.team_id
            async for each in slack.iterate_pages(
                "users.conversations", "channels", types=types, exclude_archived=True
            ):
                found.setdefault(each["id"], each | {"team_id": team_id})
        channels = list(found.values())
        channels.sort(key=lambda each: max(activity.get(each["id"], 0), each.get("created", 0)), reverse=True)
        return [
            Conversation(
                each["id"], bool(each.get("is_im")), bool(each.get("is_ext_shared")), each["team_id"]
            )
            for each in channels
        ]

    def create_throttle(self) -> Throttle:
        """Return what to await before each read of one backfill, so that live threads keep enough quota."""
        read_counts = count(1)

        async def wait_for_quota() -> None:
            if next(read_counts) > _BURST_SIZE:
                await asyncio.sleep(self.timing.backfill_interval)

        return wait_for_quota

    async def backfill_conversation(
        self, conversation: Conversation, since_ts: str, after_ts: str, throttle: Throttle
    ) -> AsyncGenerator[str]:
        """Replay the threads whose roots follow `after_ts`, oldest first, and yield each root's timestamp."""
        slack = self.installation.slack.get_workspace_client(conversation.team_id)
        oldest_ts = f"{float(since_ts) - _MAX_ROOT_AGE:.6f}"
        active_since = float(since_ts) - _MAX_IDLE_TIME
        own_roots = await self.db.run(lambda tx: tx.threads.list_active_roots(conversation.id, active_since))
        # A message without replies, or None for a thread that must be read.
        roots: dict[str, Json | None] = {ts: None for ts in own_roots if ts <= oldest_ts}
        try:
            for root in await self._read_with_retry(
                throttle, partial(slack.fetch_history, conversation.id, oldest_ts)
            ):
                if root.get("latest_reply", "") >= since_ts and root.get("thread_ts") == root["ts"]:
                    roots[root["ts"]] = None
                elif root["ts"] >= since_ts and "thread_ts" not in root:
                    roots[root["ts"]] = root
            for root_ts in sorted(ts for ts in roots if ts > after_ts):
                message, fetch_replies = (
                    roots[root_ts],
                    partial(slack.fetch_replies, conversation.id, root_ts, since_ts),
                )
                history = [message] if message else await self._read_with_retry(throttle, fetch_replies)
                await self._replay_messages(conversation, history, is_reread=True)
                yield root_ts
        except SlackReadError as error:
            if error.code not in _NOT_A_MEMBER_CODES:
                raise
            log.warning("backfill_skipped", channel=conversation.id, code=error.code)

    async def _read_with_retry(
        self, throttle: Throttle, read: Callable[[], Awaitable[list[Json]]]
    ) -> list[Json]:
        """A backfill makes thousands of reads, so one failure must not cost the request's whole backoff."""
        backoff = self.timing.initial_backoff
        await throttle()
        retry = stamina.AsyncRetryingCaller(
            _MAX_READ_ATTEMPTS, timeout=None, wait_initial=backoff, wait_jitter=backoff
        )
        return await retry(_is_retryable, read)

    async def _replay_messages(
        self, conversation: Conversation, history: Sequence[Json], *, is_reread: bool
    ) -> None:
        own_posts = (each for each in history if identify_author(self.installation.identity, each).is_self)
        last_post_ts = max((message["ts"] for message in own_posts if get_payload(message)), default="")
        delivery = DeliveryInfo(
            conversation.is_external,
            is_replay=True,
            is_reread=is_reread,
            last_post_ts=last_post_ts,
            team_id=conversation.team_id,
        )
        for message in history:
            await self.receiver.receive_event(
                convert_to_event(message, conversation.id, is_dm=conversation.is_dm), delivery
            )


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, SlackUnavailableError) and not isinstance(error, SlackReadError)
