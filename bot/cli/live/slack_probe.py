"""The live checks against Slack, in a thread of their own. A running bot ignores its own messages."""

import time
from contextlib import aclosing, suppress
from typing import Any

from bot.checks import CheckStatus
from bot.cli.live import lookup_probe
from bot.cli.live.creations import CreationTracker
from bot.errors import SetupError
from bot.runtime.timing import CLOCK_MARGIN
from bot.slack.client import Identity, Json, SlackClient, SlackRefusalError
from bot.slack.directory import User, UserDirectory
from bot.slack.escaping import escape_mrkdwn, truncate_text
from bot.slack.links import build_permalink
from bot.slack.outbox import NO_PREVIEWS, build_metadata, get_payload
from bot.slack.tasks import Task, build_task_blocks, read_tasks

_ROOT_TEXT = "A test by `cognipeer-slack doctor --live`. This thread is deleted in a moment."
_REPLY_TEXT = "Asking the agent…"
_MAX_ANSWER_LENGTH = 300


class SlackProbe:
    def __init__(self, slack: SlackClient, identity: Identity, channel: str, key: str) -> None:
        self._slack = slack
        self._identity = identity
        self._channel = channel
        self._key = key
        self._started_at = time.time()
        self._creations = CreationTracker()
        self._root_ts: str | None = None
        self._reply_ts = ""
        self._undeleted_ts: set[str] = set()
        self._stream_ts: str | None = None
        self._has_searched = False

    @property
    def has_thread(self) -> bool:
        return self._root_ts is not None

    @property
    def has_reply(self) -> bool:
        return bool(self._reply_ts)

    async def check_post_key(self) -> tuple[CheckStatus, str]:
        await self._require_usable_channel()
        content = {"metadata": build_metadata(self._key), **NO_PREVIEWS}
        await self._creations.run(self._add_message("chat.postMessage", text=_ROOT_TEXT, **content))
        self._reply_ts = await self._creations.run(
            self._add_message("chat.postMessage", text=_REPLY_TEXT, **content)
        )
        if not await self._has_key(self._reply_ts):
            return CheckStatus.FAILED, (
                "Slack did not return the key in a post's metadata. After a crash, the bot could post twice."
            )
        return CheckStatus.OK, "A post's key is read back from its metadata."

    async def check_status(self) -> tuple[CheckStatus, str]:
        try:
            await self._slack.call(
                "agents.sessions.setStatus",
                channel_id=self._channel,
                thread_ts=self._root_ts,
                status="active",
            )
        except SlackRefusalError as refusal:
            return CheckStatus.WARNING, (
                f"Slack sets no agent status ({refusal.code}), so an hourglass reaction shows progress."
            )
        return CheckStatus.OK, "Slack sets the thread's agent status."

    async def check_task_card(self) -> tuple[CheckStatus, str]:
        tasks = {"test": Task("A test card", "complete")}
        try:
            await self._slack.call(
                "chat.update",
                channel=self._channel,
                ts=self._reply_ts,
                text=_REPLY_TEXT,
                blocks=build_task_blocks(tasks),
            )
        except SlackRefusalError as refusal:
            return CheckStatus.WARNING, (
                f"Slack refuses a task card in a post ({refusal.code}), so only streams show tool calls."
            )
        messages = await self._read_own_messages("conversations.replies", ts=self._root_ts)
        if tasks not in map(read_tasks, messages):
            return CheckStatus.WARNING, "Slack did not return a task card, so a restart can drop such cards."
        return CheckStatus.OK, "A task card in a post is stored."

    async def check_reply_link(self) -> tuple[CheckStatus, str]:
        assert self._root_ts
        return await lookup_probe.check_reply_link(self._slack, self._channel, self._root_ts, self._reply_ts)

    async def check_backfill(self) -> tuple[CheckStatus, str]:
        assert self._root_ts
        return await lookup_probe.check_backfill(self._slack, self._channel, self._root_ts)

    async def check_stream(self, answer: str) -> tuple[CheckStatus, str]:
        recipient = await self._find_recipient()
        if recipient is None:
            return (
                CheckStatus.WARNING,
                f"Not tested: a stream needs a recipient, and {self._channel} has no person.",
            )
        start_stream = self._add_message(
            "chat.startStream",
            recipient_user_id=recipient.id,
            recipient_team_id=recipient.team_id,
            chunks=[{"type": "markdown_text", "text": "The agent's answer: "}],
        )
        try:
            ts = await self._creations.run(start_stream)
        except SlackRefusalError as refusal:
            return (
                CheckStatus.WARNING,
                f"Slack starts no stream ({refusal.code}), so answers are posted instead.",
            )
        chunks = [
            {
                "type": "markdown_text",
                "text": escape_mrkdwn(truncate_text(answer, _MAX_ANSWER_LENGTH)) or "(none)",
            }
        ]
        await self._slack.call(
            "chat.stopStream", channel=self._channel, ts=ts, chunks=chunks, metadata=build_metadata(self._key)
        )
        self._stream_ts = None
        if not await self._has_key(ts):
            return CheckStatus.FAILED, (
                "Slack did not store a streamed message's metadata. After a crash, the bot could not tell "
                "which answers it has already given."
            )
        return CheckStatus.OK, "A streamed message's metadata is stored."

    async def delete_messages(self) -> tuple[CheckStatus, str]:
        """Delete the replies and then the root. It may be called again after a transient error."""
        refusal_code = None
        if await self._creations.has_unknown_result() and not self._has_searched:
            try:
                await self._find_unconfirmed_messages()
            except SlackRefusalError as refusal:
                refusal_code = refusal.code
            self._has_searched = refusal_code is None
        if not (self.has_thread or refusal_code):
            return CheckStatus.SKIPPED, "Nothing was posted."
        for ts in sorted(self._undeleted_ts, reverse=True):
            if ts == self._stream_ts:
                with suppress(SlackRefusalError):
                    await self._slack.call("chat.stopStream", channel=self._channel, ts=ts)
            try:
                await self._slack.call("chat.delete", channel=self._channel, ts=ts)
            except SlackRefusalError as refusal:
                if refusal.code != "message_not_found":
                    refusal_code = refusal.code
                    continue
            self._undeleted_ts.remove(ts)
        if refusal_code:
            return CheckStatus.FAILED, f"Slack refused to find or delete a message ({refusal_code})."
        return CheckStatus.OK, "The messages are deleted."

    def describe_leftovers(self) -> str:
        if self._root_ts is None:
            return f"If a test message is in {self._channel}, delete it."
        link = build_permalink(self._identity.workspace_url, self._channel, self._root_ts)
        return f"Delete what is left of {link}"

    async def _require_usable_channel(self) -> None:
        try:
            channel = (await self._slack.call("conversations.info", channel=self._channel))["channel"]
        except SlackRefusalError as refusal:
            raise SetupError(
                f"{self._channel} cannot be looked up ({refusal.code}). "
                "Check the id, and invite the bot if the channel is private."
            ) from None
        if not channel.get("is_member"):
            raise SetupError(f"The bot is not in {self._channel}. Invite it there.")
        if channel.get("is_ext_shared"):
            raise SetupError(
                f"{self._channel} is shared with another organisation. Choose an internal channel."
            )

    async def _add_message(self, method: str, **args: Any) -> str:
        """Call `method` and return the new message's `ts`. The first message becomes the thread root."""
        response = await self._slack.call(method, channel=self._channel, thread_ts=self._root_ts, **args)
        ts = str(response["ts"])
        self._root_ts = self._root_ts or ts
        self._undeleted_ts.add(ts)
        if method == "chat.startStream":
            self._stream_ts = ts
        return ts

    async def _has_key(self, ts: str) -> bool:
        messages = await self._read_own_messages("conversations.replies", ts=self._root_ts)
        return any(
            message["ts"] == ts and get_payload(message).get("key") == self._key for message in messages
        )

    async def _find_unconfirmed_messages(self) -> None:
        """Find what a call without a response has posted. A stream has no metadata until it is stopped."""
        if self._root_ts is None:
            oldest = f"{self._started_at - CLOCK_MARGIN:.6f}"
            for message in await self._read_own_messages("conversations.history", oldest=oldest):
                if get_payload(message).get("key") == self._key:
                    self._root_ts = message["ts"]
                    self._undeleted_ts.add(message["ts"])
        else:
            for message in await self._read_own_messages("conversations.replies", ts=self._root_ts):
                if not get_payload(message):
                    self._stream_ts = message["ts"]
                if get_payload(message).get("key") in (None, self._key):
                    self._undeleted_ts.add(message["ts"])

    async def _read_own_messages(self, method: str, **args: Any) -> list[Json]:
        messages = self._slack.iterate_pages(
            method, "messages", channel=self._channel, include_all_metadata=True, **args
        )
        return [message async for message in messages if message.get("user") == self._identity.user_id]

    async def _find_recipient(self) -> User | None:
        directory = UserDirectory(self._slack, self._identity)
        members = self._slack.iterate_pages("conversations.members", "members", channel=self._channel)
        try:
            async with aclosing(members):
                async for user_id in members:
                    if (user := await directory.get_user(user_id)).is_active:
                        return user
        finally:
            await directory.close()
        return None
