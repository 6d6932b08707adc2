"""Makes a thread match its session, which can change without the bot."""

import random
import time
from dataclasses import dataclass

from bot.actions.cards import ActionCards
from bot.actions.resolution import resolve_all_actions
from bot.backends.outcome import Ending, Outcome
from bot.backends.protocol import UndeliveredWork
from bot.backends.selection import Backends
from bot.budgets.monthly_caps import MonthlyCaps
from bot.budgets.session_cap import clear_budget_card, convert_budget, show_budget_card
from bot.console.client import ConsoleClient
from bot.console.models import Session
from bot.prompts.format import parse_requester_id
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.runtime.timing import Timing
from bot.sessions.missed_pauses import MissedPauses
from bot.views import notices
from storage.database import Database
from storage.locked_thread import LockedThread
from storage.snapshots import ThreadSnapshot
from storage.states import OutcomeKind, ResumeBlock, SessionState

_MAX_POLL_INTERVAL = 6 * 3600
# Across all threads that await an action, per `pause_poll_interval`. A recheck takes up to three calls.
_RECHECKS_PER_INTERVAL = 2
_RESUMABLE_STATES = (SessionState.REQUIRES_ACTION, SessionState.BUDGET_PAUSED)


@dataclass(frozen=True)
class Reconciler:
    timing: Timing
    db: Database
    console: ConsoleClient
    backends: Backends
    monthly_caps: MonthlyCaps
    cards: ActionCards
    missed_pauses: MissedPauses

    async def reconcile_after_turn(self, lease: ThreadLease, output: ThreadOutput, outcome: Outcome) -> None:
        session = await self._record_session(
            lease, output, await self.console.get_session(lease.session.session_id)
        )
        if outcome.ending is Ending.ANSWERED and session.budget and session.spent_usd == 0:
            await self.monthly_caps.report_unmetered_agent(lease, output)
        if _has_pause_ended(lease, session, outcome):
            await lease.flush()
            if await self._start_undelivered_turn(lease, output, is_continuation=True):
                return
        await self._show_state(lease, output, session)

    async def reconcile_session(self, lease: ThreadLease, output: ThreadOutput) -> None:
        # Cleared first, so that a change during the reads is not missed.
        await lease.commit(lambda _, locked: locked.update_schedule(needs_reconciliation=False))
        if not lease.session_id:
            return
        try:
            session, stored = await self.console.get_session(lease.session_id), lease.session
            has_changed = (session.last_event_seq, session.changed_at) != (
                stored.observed_event_seq,
                stored.observed_updated_at,
            )
            if has_changed and not lease.is_verified:
                _require_verification(lease)
                return
            session = await self._record_session(lease, output, session)
            if not await self._start_undelivered_turn(lease, output, is_continuation=lease.is_paused):
                await self._show_state(lease, output, session)
        except BaseException:
            lease.update_schedule(needs_reconciliation=True)
            raise

    async def abandon_reconciliation(self, lease: ThreadLease, notice: str) -> None:
        """Keep a pause, which the next poll reads again, unless it was stopped."""
        lease.update_schedule(
            needs_reconciliation=False, next_poll_at=time.time() + self._get_poll_interval(lease)
        )
        if lease.is_stop_requested:
            _record_end_of_pause(lease)
            lease.update_session(state=SessionState.IDLE, paused_run_id=None, expected_respondent_id=None)
            lease.stage_change(lambda tx, locked: resolve_all_actions(tx, locked, "cancelled"))
        elif lease.is_paused and lease.queued_messages:
            message = lease.queued_messages[0]
            lease.queue_notice(
                f"unreadable:{message.ts}", notices.describe_unreadable_session(notice), message.author_id
            )

    async def _record_session(self, lease: ThreadLease, output: ThreadOutput, session: Session) -> Session:
        """Cancel a stopped pause, store what `session` shows, and return its current version."""
        if session.pending_actions:
            await lease.flush()
            if lease.is_stop_requested:
                await self.console.cancel_run(session.id, lease.session.paused_run_id)
                session = await self.console.get_session(session.id)
        lease.update_session(
            observed_event_seq=session.last_event_seq, observed_updated_at=session.changed_at
        )
        lease.update_budget(spent_usd=session.spent_usd, **convert_budget(session.budget))
        if session.pending_actions and not lease.session.requester_id and not lease.thread.last_prompt_ts:
            lease.update_session(requester_id=await self._find_logged_requester(session.id))
        await self.cards.resolve_missing_actions(lease, output, session)
        return session

    async def _find_logged_requester(self, session_id: str) -> str | None:
        """After a lost database, only the logged prompt of the unfinished turn names its requester."""
        events = await self.console.list_events(session_id, 0, ["user.message", "session.status_idle"])
        boundaries = [event for event in events if event.data.get("stop_reason") != Ending.REQUIRES_ACTION]
        return parse_requester_id(str(boundaries[-1].data.get("content"))) if boundaries else None

    async def _show_state(self, lease: ThreadLease, output: ThreadOutput, session: Session) -> None:
        # The payer is known only after any undelivered turn has been found.
        self.monthly_caps.record_spend(lease, session)
        await self.cards.open_pending_actions(lease, output, session)
        state = _derive_state(lease, session)
        has_state_changed = state is not lease.state or lease.is_recovering
        if state is not lease.state and state not in _RESUMABLE_STATES:
            _record_end_of_pause(lease)
        lease.update_session(state=state)
        lease.update_schedule(next_poll_at=await self._get_next_poll_time(lease, session))
        if session.runtime_status == SessionState.IDLE and not session.pending_actions:
            lease.update_session(resume_block=ResumeBlock.NONE)
        if session.runtime_status == SessionState.RUNNING:
            # Messages wait until that work's answer is found, or their turns could overtake and hide it.
            lease.update_schedule(retry_at=lease.schedule.next_poll_at)
        if lease.is_at_cap and state is not SessionState.REQUIRES_ACTION:
            await show_budget_card(lease, output, has_state_changed=has_state_changed)
        else:
            await clear_budget_card(lease, output)
        await output.set_final_status()

    async def _get_next_poll_time(self, thread: ThreadSnapshot, session: Session) -> float | None:
        """The poller's lists miss some changes, so a paused session is also read, less often as it ages."""
        now = time.time()
        is_pause_incomplete = thread.state is SessionState.REQUIRES_ACTION and not session.pending_actions
        if session.runtime_status == SessionState.RUNNING or is_pause_incomplete:
            return now + self.timing.poll_interval / 5
        if thread.state is SessionState.IDLE:
            return None
        expiries = [action.expires_at.timestamp() for action in session.pending_actions if action.expires_at]
        min_interval = 0.0
        if thread.state is SessionState.REQUIRES_ACTION:
            # The poller's scan covers this state, so rechecks can share a fixed rate.
            thread_count = await self.db.run(lambda tx: tx.threads.count_scheduled())
            min_interval = thread_count * self.timing.pause_poll_interval / _RECHECKS_PER_INTERVAL
        return min(
            [
                now + self._get_poll_interval(thread, min_interval),
                *(expiry for expiry in expiries if expiry > now),
            ]
        )

    def _get_poll_interval(self, thread: ThreadSnapshot, min_interval: float = 0) -> float:
        idle_time = time.time() - thread.thread.last_active_at
        interval = min(max(self.timing.pause_poll_interval, idle_time / 2), _MAX_POLL_INTERVAL)
        # Jitter separates threads that paused together.
        return max(interval, min_interval) * random.uniform(0.5, 1.5)

    async def _start_undelivered_turn(
        self, lease: ThreadLease, output: ThreadOutput, *, is_continuation: bool
    ) -> bool:
        """Return whether an answer is not in Slack: a continuation, a reminder or a turn in the dashboard."""
        if run_id := await self._find_resumed_run(lease, output):
            work, is_continuation = UndeliveredWork(is_found=True, run_id=run_id), True
        else:
            work = await self.backends.select(lease).find_undelivered_work(
                lease, lambda run_ids: self.db.run(lambda tx: tx.turns.filter_known_runs(run_ids))
            )
            lease.update_session(**work.session_changes)

        def start_turn(_: object, locked: LockedThread) -> None:
            # A thread that was adopted in mid-turn has no message on record, and the log names its requester.
            if not is_continuation and locked.thread.last_prompt_ts:
                locked.reset_requester()
                locked.update_session(resume_block=ResumeBlock.NONE)
            if work.may_be_lost_turn:
                locked.mark_uncertain(lease.started_at)
            locked.start_turn(run_id=work.run_id, inherits_stop=False)
            # More undelivered work may follow.
            locked.update_schedule(needs_reconciliation=True)

        if work.is_found and lease.is_verified:
            await lease.commit(start_turn)
        elif work.is_found:
            _require_verification(lease)
        return work.is_found

    async def _find_resumed_run(self, lease: ThreadLease, output: ThreadOutput) -> str | None:
        if not (run_id := lease.session.paused_run_id):
            return None
        run = await self.console.get_run(run_id)
        outcome = Outcome.from_result(run) if run else None
        if not run or (outcome and outcome.ending is Ending.CANCELLED and lease.is_stop_requested):
            lease.update_session(paused_run_id=None)
            return None
        if (
            outcome
            and outcome.ending is Ending.REQUIRES_ACTION
            and set(outcome.action_ids) <= set(lease.session.paused_action_ids)
        ):
            return None
        if lease.is_verified:
            await self.missed_pauses.post_texts(lease, output, outcome.action_ids if outcome else ())
        return run_id


def _record_end_of_pause(lease: ThreadLease) -> None:
    """The paused turn will not continue."""
    was_at_cap = lease.state is not SessionState.REQUIRES_ACTION
    reason = "" if lease.is_stop_requested else "at_cap" if was_at_cap else "request_ended"
    lease.stage_change(lambda tx, locked: tx.outcomes.update_paused(locked.key, OutcomeKind.STOPPED, reason))


def _require_verification(lease: ThreadLease) -> None:
    lease.needs_verification = True
    lease.update_schedule(needs_reconciliation=True)


def _has_pause_ended(thread: ThreadSnapshot, session: Session, outcome: Outcome) -> bool:
    """A pause can end in the Console while its text is still being posted."""
    if outcome.ending is Ending.BUDGET_REACHED:
        return not thread.is_at_cap
    pending_ids = {action.id for action in session.pending_actions}
    return outcome.ending is Ending.REQUIRES_ACTION and (
        not pending_ids or pending_ids != set(outcome.action_ids)
    )


def _derive_state(thread: ThreadSnapshot, session: Session) -> SessionState:
    if session.pending_actions or session.runtime_status == SessionState.REQUIRES_ACTION:
        return SessionState.REQUIRES_ACTION
    if (
        session.runtime_status == SessionState.BUDGET_PAUSED
        and thread.session.resume_block is ResumeBlock.NONE
    ):
        return SessionState.BUDGET_PAUSED
    return SessionState.AT_CAP if thread.is_at_cap else SessionState.IDLE
