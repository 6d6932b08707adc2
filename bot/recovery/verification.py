"""Compares a thread's rows with Slack and the Console, so that a restored database repeats nothing.

The bot cannot tell that its database was restored. So it verifies a thread once after each start, before
it acts on anything older than that start. A new message in an unchanged session needs no verification.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from functools import partial

import structlog

from bot.backends.selection import Backends
from bot.console.client import ConsoleClient
from bot.console.errors import SessionNotFoundError
from bot.console.models import PendingAction, Session
from bot.deletion.session_deletion import SessionDeleter
from bot.recovery.evidence import OpenCard, SlackEvidence, parse_posts
from bot.recovery.repair import ThreadRepair
from bot.runtime.channel_ids import ChannelIdTracker
from bot.runtime.dispatcher import JobDispatcher
from bot.runtime.errors import LeaseLostError
from bot.runtime.installation import Installation
from bot.runtime.lease import ThreadLease
from bot.runtime.message_events import parse_history_message
from bot.runtime.output import ThreadOutput
from bot.runtime.timing import Timing, poll_with_backoff
from bot.sessions.lifecycle import SessionLifecycle, adopt_session
from bot.slack.client import Json
from storage.database import Database
from storage.locked_thread import LockedThread
from storage.records import Action
from storage.repositories.threads import parse_channel_id
from storage.states import CardState, MessageOrigin
from storage.transaction import Transaction

log = structlog.get_logger()


def is_verification_due(lease: ThreadLease) -> bool:
    if lease.is_verified or lease.is_being_deleted:
        return False
    if lease.needs_verification or (lease.turn and lease.turn.created_at < lease.started_at):
        return True
    # A grant may have been revoked, which changes nothing in the Console.
    if lease.stored_session and lease.session.tool_grants:
        return True
    return any(
        message.origin is not MessageOrigin.LIVE
        or message.received_at < lease.started_at
        or not lease.session_id
        for message in lease.queued_messages
    )


@dataclass(frozen=True)
class ThreadVerifier:
    timing: Timing
    db: Database
    installation: Installation
    console: ConsoleClient
    dispatcher: JobDispatcher
    backends: Backends
    channel_ids: ChannelIdTracker
    sessions: SessionLifecycle
    deleter: SessionDeleter

    async def verify_thread(self, lease: ThreadLease, output: ThreadOutput) -> None:
        verified_at, history = time.time(), await output.outbox.prefetch_messages()
        posted = parse_posts(
            each
            for each in history
            if output.outbox.is_own_post(each) and each["ts"] > lease.thread.cutoff_ts
        )
        session = await self._find_session(lease, posted)
        if session and not lease.session_id:
            await self._check_channel_id(lease, session)
        submitted = await self.backends.default.list_submitted_turns(session.id) if session else []
        orphans = await self._list_orphaned_actions(lease, posted, session) if session else []
        written = [
            event
            for each in history
            if (event := parse_history_message(self.installation, lease.thread, each))
        ]
        create_repair = partial(ThreadRepair, posted=posted, submitted=submitted, written=written)
        if lease.session_id and (not session or session.id != lease.session_id):
            await lease.commit(lambda tx, locked: create_repair(tx, locked).finish_deleted_work())
            await self.deleter.handle_lost_session(lease, output)

        def apply_evidence(tx: Transaction, locked: LockedThread) -> bool:
            repair = create_repair(tx, locked)
            if session and not locked.session_id:
                adopt_session(tx, locked, session)
            repair.restore_cutoff(session)
            repair.restore_decisions()
            for action in orphans:
                locked.add_action(action)
            has_lost_turns = session is not None and repair.restore_turns(session)
            repair.restore_messages()
            repair.apply_missed_edits(lease.started_at)
            repair.restore_stop()
            repair.restore_revocations()
            locked.update_thread(verified_at=verified_at)
            if session:
                locked.update_schedule(needs_reconciliation=True)
            return has_lost_turns

        if await lease.commit(apply_evidence):
            log.info("thread_restored")
        if posted.replies or posted.session_id or session:
            lease.start_recovery()
            output.start_recovery()
        elif any(float(message.ts) < lease.started_at for message in lease.queued_messages):
            # A lost database's worker can have set the status before it created or posted anything.
            output.indicator.status = None

    async def wait_for_verification(self, key: str) -> None:
        """For a command, which must not conclude from outdated rows that nothing is running or open."""
        started_at = self.installation.started_at

        def is_outdated(tx: Transaction, *, is_requested: bool) -> bool:
            thread = tx.threads.get(key)
            if not thread or thread.is_being_deleted or thread.is_verified_since(started_at):
                return bool(is_requested and thread and not thread.turn and not thread.is_unattended)
            if thread.turn:
                return thread.turn.created_at < started_at
            return not is_requested or not thread.is_unattended

        if not await self.db.run(partial(is_outdated, is_requested=False)):
            return
        await self.dispatcher.request_reconciliation([key])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.timing.verification_timeout):
                async for _ in poll_with_backoff(0.02, 0.5):
                    if not await self.db.run(partial(is_outdated, is_requested=True)):
                        return

    async def _find_session(self, lease: ThreadLease, posted: SlackEvidence) -> Session | None:
        for session_id in dict.fromkeys(filter(None, (lease.session_id, posted.session_id))):
            with contextlib.suppress(SessionNotFoundError):
                return await self.console.get_session(session_id)
        # The start adopted each session whose thread had no row.
        if lease.queued_messages and lease.thread.created_at < lease.started_at:
            return await self.sessions.find_unrecorded_session(lease)
        return None

    async def _check_channel_id(self, lease: ThreadLease, session: Session) -> None:
        """If another thread has `session`, the channel's id has changed and its event has not arrived."""
        if stored_key := (await self.db.run(lambda tx: tx.threads.get_keys_by_session([session.id]))).get(
            session.id
        ):
            await self.channel_ids.record_change(parse_channel_id(stored_key), lease.thread.channel_id)
            raise LeaseLostError

    async def _list_orphaned_actions(
        self, lease: ThreadLease, posted: SlackEvidence, session: Session
    ) -> list[Action]:
        """Return an action for each card that still has buttons, although only a lost database had it."""
        cards = [
            card for card in posted.open_cards if all(card.action_id != each.id for each in lease.actions)
        ]
        pending = {details.id: details for details in session.pending_actions}
        has_ended_actions = any(card.action_id not in pending for card in cards)
        events = (
            await self.console.list_events(session.id, 0, ["action.required"]) if has_ended_actions else []
        )
        logged = {event.data.get("action_id"): event.data for event in events}

        def build_action(card: OpenCard) -> Action:
            details = pending.get(card.action_id) or PendingAction.model_validate(
                logged.get(card.action_id, {}) | {"id": card.action_id}
            )
            # A pending action stays `NOT_POSTED`, so that posting it finds its card and also the card's copy.
            fields: Json = (
                {} if card.action_id in pending else {"card_state": CardState.POSTED, "card_ts": card.ts}
            )
            return Action(
                id=card.action_id,
                thread_key=lease.key,
                requester_id=card.requester_id or None,
                details=details.dump_fields(),
                **fields,
            )

        return list(map(build_action, cards))
