"""Stops a thread from outside its worker, which may be waiting for the turn, or be on another replica."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from bot.backends.selection import Backends
from bot.console.client import ConsoleClient
from bot.console.errors import SessionNotFoundError
from bot.runtime.timing import poll_with_backoff
from storage.database import Database
from storage.locked_thread import LockedThread
from storage.snapshots import ThreadSnapshot
from storage.states import ExecutionMode, OutcomeKind, SessionState
from storage.transaction import Transaction

# After a crash in mid-call, the next turn waits this long.
_MAX_CANCELLATION_SECONDS = 10


def stop_thread(locked: LockedThread, requested_at: float, reason: str = "stopped") -> int | None:
    """Stop the work on messages received up to `requested_at`.

    Return the number of queued messages that were dropped, or None if there was nothing to stop.
    """
    dropped = [message for message in locked.queued_messages if message.received_at <= requested_at]
    locked.finish_messages(dropped, OutcomeKind.DROPPED, reason)
    # A paused turn has no message in flight. Both times count, since verification stores old messages anew.
    prompt = locked.get_message(locked.thread.last_prompt_ts)
    is_turn_newer = any(message.received_at > requested_at for message in locked.in_flight_messages) or (
        prompt is not None and min(prompt.received_at, float(prompt.ts)) > requested_at
    )
    was_stopped = locked.turn.is_stopped if locked.turn else locked.is_stop_requested
    has_stopped_turn = not is_turn_newer and locked.request_stop() and not was_stopped
    locked.mark_due()
    return len(dropped) if dropped or has_stopped_turn else None


@dataclass(frozen=True)
class TurnCanceller:
    db: Database
    console: ConsoleClient
    backends: Backends

    async def cancel_stopped_turn(self, key: str) -> None:
        """Return once the Console has confirmed the cancellation, or the turn has ended."""
        async for _ in poll_with_backoff(0.05):
            async with self._delay_next_turn(key) as thread:
                if (
                    not thread
                    or not thread.session_id
                    or await self.backends.select(thread).cancel_turn(thread)
                ):
                    return

    async def cancel_untracked_work(self, key: str) -> bool:
        """Cancel work that a lost database started and the log does not show. Return whether any ran."""
        thread = await self.db.run(lambda tx: tx.threads.get(key))
        if (
            not thread
            or not thread.session_id
            or thread.state is not SessionState.IDLE
            or not thread.session.restored_at
        ):
            return False
        try:
            is_running = (await self.console.get_session(thread.session_id)).is_running
        except SessionNotFoundError:
            return False
        if not is_running:
            return False
        # A turn is stored before it is submitted, so this excludes one that has started since.
        async with self._delay_next_turn(key) as thread_now:
            if not thread_now or thread_now.turn or thread_now.actions:
                return False
            await self.console.cancel_run(thread.session_id, None)
        return True

    @asynccontextmanager
    async def _delay_next_turn(self, key: str) -> AsyncIterator[ThreadSnapshot | None]:
        """Yield the thread. A cancellation by session ends whatever runs on arrival, so no turn may start."""
        name = _build_cancellation_name(key)

        def store_deadline(tx: Transaction) -> ThreadSnapshot | None:
            locked = tx.threads.lock(key)
            if locked and may_cancel_by_session(locked):
                tx.key_values.swap_value(name, str(time.time() + _MAX_CANCELLATION_SECONDS))
            return locked.take_snapshot() if locked else None

        thread = await self.db.run(store_deadline)
        try:
            yield thread
        finally:
            if thread and may_cancel_by_session(thread):
                await self.db.run(lambda tx: tx.key_values.delete(name))


def may_cancel_by_session(thread: ThreadSnapshot) -> bool:
    session = thread.stored_session
    return bool(session and (session.execution_mode is ExecutionMode.SYNC or session.restored_at))


def is_cancellation_in_flight(tx: Transaction, key: str) -> bool:
    return float(tx.key_values.get(_build_cancellation_name(key)) or 0) > time.time()


def _build_cancellation_name(key: str) -> str:
    return f"cancelling {key}"
