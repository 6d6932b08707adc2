"""A worker's exclusive hold on one thread, and its only way to change the thread's rows."""

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import structlog

from bot.runtime.errors import LeaseLostError
from bot.runtime.timing import Timing
from storage.database import Database
from storage.locked_thread import LeaseGrant, LockedThread
from storage.records import AgentSession, Request, SessionBudget
from storage.snapshots import ThreadEditor, ThreadSnapshot
from storage.transaction import Transaction

T = TypeVar("T")
Change = Callable[[Transaction, LockedThread], T]


class ThreadLease(ThreadEditor):
    """The thread as of the last commit.

    An `update_*` call takes effect here at once. The next commit writes only the fields that it changed,
    so concurrent writes by intake and commands survive.
    """

    def __init__(self, db: Database, timing: Timing, grant: LeaseGrant, started_at: float) -> None:
        self._load_snapshot(grant.snapshot)
        # An earlier worker may have made calls whose results it did not record.
        self.is_recovering = grant.is_recovering
        self.needs_verification = False
        self.failure_reason = ""  # The result of `classify_error` for the latest failed step.
        # Cards that Slack would not post or edit just now, and that must not block other steps.
        self.deferred_action_ids: set[str] = set()
        self.started_at = started_at
        self._db = db
        self._timing = timing
        self._epoch = self.schedule.lease_epoch
        self._unconfirmed_turn_id = self.turn.id if self.turn and self.is_recovering else None
        self._staged: list[Change[object]] = []
        self._is_outdated = False

    @property
    def is_verified(self) -> bool:
        """Whether the rows are known to be no older than what Slack and the Console hold."""
        return self.is_verified_since(self.started_at)

    @property
    def is_turn_unconfirmed(self) -> bool:
        """Whether an earlier worker may have submitted the current turn, or posted part of its answer."""
        turn = self.current_turn
        return turn.id == self._unconfirmed_turn_id or (self.is_recovering and not turn.text)

    def bind_log_context(self) -> AbstractContextManager[None]:
        return structlog.contextvars.bound_contextvars(thread=self.key, session=self.session_id, run=None)

    def start_recovery(self) -> None:
        self.is_recovering, self._unconfirmed_turn_id = True, self.turn.id if self.turn else None

    def attach_session(self, session_id: str) -> None:
        self.stored_session = AgentSession(thread_key=self.key, session_id=session_id)
        self.stored_budget = SessionBudget(thread_key=self.key)
        self._staged.append(lambda _, locked: locked.attach_session(session_id))

    def stage_change(self, change: Change[object]) -> None:
        """Run `change` with the next commit. Use it only for what a later worker could derive again."""
        self._staged.append(change)
        self._is_outdated = True

    def discard_staged(self) -> None:
        self._staged.clear()

    def queue_notice(self, key: str, text: str, recipient_id: str | None, **references: Any) -> None:
        """Stage a request that posts `text` in the thread, or else sends it to `recipient_id`.

        Abandoning a step must succeed while Slack fails, so it does not post by itself.
        """
        form = {"key": key, "recipient": recipient_id, "references": references}
        request = Request(
            id=f"notify {self.key} {key}", operation="notify", target=self.key, text=text, form=form
        )
        self.stage_change(lambda tx, _: tx.requests.add(request, time.time()))

    def queue_trigger_failure(self, key: str, text: str) -> None:
        """Stage a request that tells the trigger's owner, who does not watch the thread."""
        request = Request(
            id=f"notify_owner {self.key} {key}",
            operation="notify_owner",
            target=self.key,
            text=text,
            form={"recipient": self.payer_id},
        )
        self.stage_change(lambda tx, _: tx.requests.add(request, time.time()))

    def queue_home_refreshes(self, user_ids: Collection[str | None] | None) -> None:
        self.stage_change(lambda tx, _: tx.requests.queue_home_refreshes(user_ids))

    async def commit(self, change: Change[T]) -> T:
        """Apply the staged changes and then `change` to the locked thread, and reload the snapshot."""
        staged = list(self._staged)

        def apply_changes(tx: Transaction) -> tuple[T, ThreadSnapshot]:
            locked = tx.threads.lock(self.key)
            if not locked or locked.schedule.lease_epoch != self._epoch:
                raise LeaseLostError
            for earlier_change in staged:
                earlier_change(tx, locked)
            return change(tx, locked), locked.take_snapshot()

        result, snapshot = await self._db.run(apply_changes)
        self._load_snapshot(snapshot)
        del self._staged[: len(staged)]
        self._is_outdated = False
        return result

    async def reload_snapshot(self) -> None:
        await self.commit(lambda *_: None)

    async def flush(self) -> None:
        """Commit if a change is staged whose effect the snapshot does not show."""
        if self._is_outdated:
            await self.reload_snapshot()

    async def check_epoch(self) -> None:
        """Raise `LeaseLostError` if another replica has taken the thread."""
        if (
            self._db.is_shared
            and await self._db.run(lambda tx: tx.threads.get_lease_epoch(self.key)) != self._epoch
        ):
            raise LeaseLostError

    async def release(self) -> bool:
        """Release the lease, unless the thread was woken since the snapshot in which no step was found."""
        wake_count = self.schedule.wake_count
        return await self.commit(
            lambda tx, locked: locked.schedule.wake_count == wake_count and self._release(tx, locked)
        )

    async def flush_and_release_if_idle(self) -> bool:
        """Save a commit after most turns. Return whether the lease was released."""
        return self._is_outdated and await self.commit(
            lambda tx, locked: not locked.has_unfinished_work and self._release(tx, locked)
        )

    def _release(self, tx: Transaction, locked: LockedThread) -> bool:
        now, is_retrying = time.time(), locked.schedule.retry_at is not None
        if not is_retrying:
            locked.reset_failures()
            if locked.has_unfinished_work and locked.schedule.next_poll_at is None:
                locked.update_schedule(next_poll_at=now + self._timing.pause_poll_interval)
        locked.release_lease(
            needs_recovery=(self.is_recovering and is_retrying) or bool(self.deferred_action_ids),
            due_at=now + self._timing.max_backoff if self.deferred_action_ids else None,
        )
        if not locked.turn:
            tx.ledger.delete_reservation(self.key)
        return True

    def _change_record(self, attribute: str, changes: dict[str, Any]) -> None:
        # The commit checks the transitions, after the staged changes that precede this one.
        setattr(self, attribute, getattr(self, attribute).model_copy(update=changes))
        self._staged.append(lambda _, locked: locked.update_record(attribute, changes))
