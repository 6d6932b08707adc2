"""Posts what the agent said before pauses that were resolved in the Console before the bot saw them."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass

from bot.console.client import ConsoleClient
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.slack.client import Json, SlackRefusalError
from bot.slack.directory import UserDirectory
from bot.slack.live import LiveReply
from bot.slack.reply import Reply, ReplyEnding
from bot.views import notices

# Sorts after every timestamp, so that a reply adopts no stream that lacks metadata.
_NO_STREAMS_TS = "~"


@dataclass(frozen=True)
class MissedPauses:
    console: ConsoleClient
    directory: UserDirectory

    async def post_texts(
        self, lease: ThreadLease, output: ThreadOutput, current_action_ids: Collection[str]
    ) -> None:
        """Cover the pauses between the stored one and the one with `current_action_ids`."""
        session, is_after_stored_pause = lease.session, False
        message: Json = {}
        for event in await self.console.list_events(
            session.session_id, 0, ["agent.message", "session.status_idle"]
        ):
            action_ids = set(event.data.get("pending_action_ids") or ())
            if event.type == "agent.message":
                message = event.data
                continue
            if event.run_id == session.paused_run_id and action_ids:
                if (
                    is_after_stored_pause
                    and message.get("content")
                    and action_ids.isdisjoint(current_action_ids)
                ):
                    await self._post_text(lease, output, f"missed:{event.seq}", message)
                is_after_stored_pause |= not action_ids.isdisjoint(session.paused_action_ids)
            message = {}

    async def _post_text(self, lease: ThreadLease, output: ThreadOutput, key: str, message: Json) -> None:
        reply = Reply(output.outbox, output.indicator, key, _NO_STREAMS_TS, is_recovering=lease.is_recovering)
        live = LiveReply(
            reply, await self.directory.get_user(lease.payer_id), lease.thread.participant_ids, 0
        )
        ending = ReplyEnding(note=notices.ANSWER_TRUNCATED if message.get("_truncated") else "")
        with contextlib.suppress(SlackRefusalError):
            await live.finish_reply(str(message["content"]), ending)
