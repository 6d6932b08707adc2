"""All that is stored about one thread's current work."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from storage.records import (
    Action,
    AgentSession,
    Message,
    Schedule,
    SessionBudget,
    SessionDeletion,
    Thread,
    Turn,
)
from storage.states import ActionState, DeletionState, LeaseState, MessageState, ResumeBlock, SessionState

CAPPED_STATES = (SessionState.BUDGET_PAUSED, SessionState.AT_CAP)


@dataclass
class ThreadSnapshot:
    """`messages` are the queued and in-flight ones, and `actions` those not closed, each oldest first."""

    thread: Thread
    schedule: Schedule
    stored_session: AgentSession | None = None
    stored_budget: SessionBudget | None = None
    deletion: SessionDeletion | None = None
    turn: Turn | None = None
    messages: tuple[Message, ...] = ()
    actions: tuple[Action, ...] = ()

    @property
    def key(self) -> str:
        return self.thread.thread_key

    @property
    def session(self) -> AgentSession:
        assert self.stored_session
        return self.stored_session

    @property
    def budget(self) -> SessionBudget:
        assert self.stored_budget
        return self.stored_budget

    @property
    def current_turn(self) -> Turn:
        assert self.turn
        return self.turn

    @property
    def session_id(self) -> str | None:
        return self.stored_session.session_id if self.stored_session else None

    @property
    def state(self) -> SessionState:
        return self.stored_session.state if self.stored_session else SessionState.IDLE

    @property
    def is_paused(self) -> bool:
        return self.state not in (SessionState.IDLE, SessionState.RUNNING)

    @property
    def is_stop_requested(self) -> bool:
        return bool(self.stored_session and self.stored_session.resume_block is ResumeBlock.STOP_REQUESTED)

    @property
    def is_being_deleted(self) -> bool:
        return bool(self.deletion and self.deletion.state is DeletionState.PENDING)

    @property
    def is_cap_initialized(self) -> bool:
        return bool(self.stored_budget and self.stored_budget.is_cap_initialized)

    @property
    def spent_usd(self) -> Decimal | None:
        return self.stored_budget.spent_usd if self.stored_budget else None

    @property
    def is_at_cap(self) -> bool:
        budget = self.stored_budget
        return bool(budget and budget.cap_usd is not None and (budget.spent_usd or 0) >= budget.cap_usd)

    @property
    def is_unattended(self) -> bool:
        """No worker holds it or was woken: if it is due at all, that is only for its next poll."""
        schedule = self.schedule
        return schedule.lease_state is LeaseState.RELEASED and schedule.due_at == schedule.next_poll_at

    @property
    def has_unfinished_work(self) -> bool:
        is_waiting = self.state is not SessionState.IDLE or self.schedule.needs_reconciliation
        return bool(is_waiting or self.messages or self.actions or self.is_being_deleted)

    @property
    def payer_id(self) -> str:
        """The requester of the latest turn. The owner pays for work that has no known requester."""
        return (self.stored_session and self.stored_session.requester_id) or self.thread.owner_id or ""

    @property
    def acting_user_id(self) -> str | None:
        """The person whose rights the latest turn has. None for a reminder in a thread with several users."""
        return self.payer_id if self.thread.is_trigger_turn else self.session.requester_id

    @property
    def expected_respondent_id(self) -> str | None:
        return self.stored_session.expected_respondent_id if self.stored_session else None

    @property
    def queued_messages(self) -> list[Message]:
        return [message for message in self.messages if message.state is MessageState.QUEUED]

    @property
    def in_flight_messages(self) -> list[Message]:
        return [message for message in self.messages if message.state is MessageState.IN_FLIGHT]

    def find_queued_messages(self, messages: Iterable[Message]) -> list[Message]:
        """Return the current version of those of `messages` that are still queued."""
        timestamps = {message.ts for message in messages}
        return [message for message in self.queued_messages if message.ts in timestamps]

    def list_actions(self, *states: ActionState) -> list[Action]:
        return [action for action in self.actions if action.state in states]

    def is_verified_since(self, started_at: float) -> bool:
        return (self.thread.verified_at or 0) >= started_at


class ThreadEditor(ThreadSnapshot):
    """A snapshot whose single-row records can be changed. A subclass decides when to write them."""

    def update_thread(self, **fields: Any) -> None:
        self.update_record("thread", fields)

    def update_schedule(self, **fields: Any) -> None:
        self.update_record("schedule", fields)

    def update_session(self, **fields: Any) -> None:
        self.update_record("stored_session", fields)

    def update_budget(self, **fields: Any) -> None:
        self.update_record("stored_budget", fields)

    def update_turn(self, **fields: Any) -> None:
        self.update_record("turn", fields)

    def advance_timestamps(self, **timestamps: str) -> None:
        """Set each of the thread's fields to the later of its current value and the given one."""
        self.update_thread(**{name: max(getattr(self.thread, name), ts) for name, ts in timestamps.items()})

    def mark_uncertain(self, until: float) -> None:
        """Record that any message up to the time `until` may have run under a database that was lost."""
        self.advance_timestamps(uncertain_ts=f"{until:.6f}")

    def reset_failures(self) -> None:
        self.update_schedule(retry_count=0, error_count=0, first_failure_at=None, is_delay_reported=False)

    def update_record(self, attribute: str, fields: dict[str, Any]) -> None:
        record = getattr(self, attribute)
        if changes := {name: value for name, value in fields.items() if getattr(record, name) != value}:
            self._change_record(attribute, changes)

    def _change_record(self, attribute: str, changes: dict[str, Any]) -> None:
        raise NotImplementedError

    def _load_snapshot(self, snapshot: ThreadSnapshot) -> None:
        for name in ThreadSnapshot.__dataclass_fields__:
            setattr(self, name, getattr(snapshot, name))
