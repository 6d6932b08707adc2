"""Stops and mutes a thread, revokes its grants, and runs a held message."""

import asyncio
import time
from dataclasses import dataclass

from bot.access.roles import AccessControl
from bot.actions.grants import revoke_grants
from bot.commands.context import Handler, RequestContext, RequestRefusedError, refuse_if
from bot.commands.thread_lookup import ThreadLookup
from bot.console.client import ConsoleClient
from bot.recovery.verification import ThreadVerifier
from bot.runtime.dispatcher import JobDispatcher
from bot.runtime.errors import RetryLaterError
from bot.runtime.message_events import parse_history_message
from bot.runtime.timing import Timing
from bot.slack.outbox import build_metadata
from bot.turns.cancellation import TurnCanceller, stop_thread
from bot.views import commands, confirmations, notices
from bot.views.blocks import Panel
from storage.states import MessageOrigin, MessageState
from storage.transaction import Transaction


@dataclass(frozen=True)
class ControlCommands:
    timing: Timing
    console: ConsoleClient
    dispatcher: JobDispatcher
    access: AccessControl
    canceller: TurnCanceller
    verifier: ThreadVerifier
    lookup: ThreadLookup

    def get_handlers(self) -> dict[str, Handler]:
        return {
            "stop": self._stop_thread,
            "mute": self._mute_thread,
            "revoke": self._revoke_grants,
            "run_message": self._run_held_message,
        }

    async def _stop_thread(self, context: RequestContext) -> None:
        thread, request = await self.lookup.resolve_thread(context, "stop"), context.request
        if await context.was_announced(thread.thread):
            return
        dropped_count = await context.commit_once(
            "halt", lambda tx: stop_thread(context.lock_for_change(tx, thread.key), request.created_at)
        )
        self.dispatcher.wake_thread(thread.key)
        if not await self.canceller.cancel_untracked_work(thread.key) and dropped_count is None:
            is_stopping = thread.is_stop_requested and (thread.turn or thread.actions)
            raise RequestRefusedError(commands.ALREADY_STOPPING if is_stopping else commands.NOTHING_TO_STOP)
        try:
            async with asyncio.timeout(self.timing.request_timeout):
                await self.canceller.cancel_stopped_turn(thread.key)
        except TimeoutError:
            raise RetryLaterError(notices.REQUEST_DELAYED) from None
        notice = Panel(notices.describe_stop(context.user_id, dropped_count or 0))
        await context.announce_change(thread.thread, notice, commands.STOPPED, stop_ts=request.ts)

    async def _run_held_message(self, context: RequestContext) -> None:
        installation, key, ts = context.installation, context.target, context.request.text
        await self.verifier.wait_for_verification(key)
        thread, held = await context.db.run(lambda tx: (tx.threads.get_record(key), tx.messages.get(key, ts)))
        if not thread or not held:
            raise RequestRefusedError(confirmations.NOT_AWAITING_CONFIRMATION)
        if held.author_id != context.user_id:
            raise RequestRefusedError(confirmations.AUTHOR_ONLY)
        refuse_if(await self.access.check_thread(thread))
        history = await installation.get_client(thread).fetch_replies(thread.channel_id, thread.root_ts, ts)
        event = (
            parse_history_message(installation, thread, history[0])
            if history and history[0]["ts"] == ts
            else None
        )

        def queue_message(tx: Transaction) -> bool:
            locked, message = tx.threads.lock_existing(key), tx.messages.get(key, ts)
            if not (
                event and message and message.state is MessageState.HELD and ts > locked.thread.cutoff_ts
            ):
                return False
            content = {"payload": event.payload, "revision": event.revision}
            locked.update_message(
                message,
                state=MessageState.QUEUED,
                origin=MessageOrigin.CONFIRMED,
                received_at=time.time(),
                **content,
            )
            locked.mark_due()
            return True

        if not await context.commit_once("queue", queue_message):
            raise RequestRefusedError(confirmations.NOT_AWAITING_CONFIRMATION)
        self.dispatcher.wake_thread(key)
        if card_ts := context.request.form.get("clicked"):
            card = confirmations.build_confirmed_card(
                context.user_id, installation.build_permalink(thread, ts)
            )
            await context.create_outbox(thread).update_message(
                card_ts, card.message, build_metadata(f"confirmed:{ts}")
            )

    async def _mute_thread(self, context: RequestContext) -> None:
        key = (await self.lookup.resolve_thread(context, "mute")).key

        def set_muted(tx: Transaction) -> None:
            locked = context.lock_for_change(tx, key)
            # A mention that came after the command has already ended the mute.
            has_later_mention = any(
                ts > context.request.ts for ts in tx.messages.list_timestamps(key, is_addressed=True)
            )
            locked.update_thread(is_muted=locked.thread.is_dm or not has_later_mention)

        await context.commit_once("mute", set_muted)
        await context.send_reply(commands.MUTED)

    async def _revoke_grants(self, context: RequestContext) -> None:
        thread = await self.lookup.resolve_thread(context, "revoke")
        revoked_at = await context.commit_once(
            "revoke", lambda tx: revoke_grants(tx, tx.threads.lock_existing(thread.key), context.user_id)
        )
        if not revoked_at:
            raise RequestRefusedError(commands.NO_GRANTS)
        notice = commands.describe_revocation(context.user_id)
        await context.announce_change(
            thread.thread, notice, commands.REVOKED, revocation_ts=f"{revoked_at:.6f}"
        )
