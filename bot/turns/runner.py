"""Runs the current turn: waits for its outcome, delivers it, and finishes the turn."""

import time
from dataclasses import dataclass

import structlog

from bot import metrics
from bot.access.roles import AccessControl
from bot.backends.outcome import Ending, Outcome
from bot.backends.references import encode_message_references
from bot.backends.selection import Backends
from bot.budgets.session_cap import clear_budget_card
from bot.client_tools.execution import ReadTools
from bot.console.client import ConsoleClient
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.runtime.timing import Timing
from bot.sessions.reconciliation import Reconciler
from bot.slack.directory import UserDirectory
from bot.slack.live import LiveReply
from bot.slack.reply import Reply
from bot.turns.delivery import AnswerDelivery
from bot.turns.progress import TurnProgress
from bot.turns.submission import TurnAttempt
from bot.turns.tool_loop import ToolLoop
from bot.views import notices
from storage.locked_thread import LockedThread
from storage.states import OutcomeKind, SessionState

log = structlog.get_logger()


@dataclass(frozen=True)
class TurnRunner:
    timing: Timing
    directory: UserDirectory
    access: AccessControl
    console: ConsoleClient
    backends: Backends
    reconciler: Reconciler
    delivery: AnswerDelivery
    tools: ReadTools

    async def run_turn(
        self, lease: ThreadLease, output: ThreadOutput, outcome: Outcome | None = None
    ) -> None:
        """Pass `outcome` if the call that started the turn has already returned it."""
        await self._stop_if_access_lost(lease)
        turn, backend = lease.current_turn, self.backends.select(lease)
        await clear_budget_card(lease, output)
        # Nobody waits for an alert's answer, so it leaves Slack's scarce quotas to people.
        is_live = not lease.thread.is_trigger_turn
        if is_live and not turn.is_stopped:
            output.indicator.show_processing(lease.thread.last_prompt_ts)
        live = await self._create_reply(lease, output)
        progress = TurnProgress(
            self.console, lease.session, live, streams_text=backend.streams_text, is_live=is_live
        )
        attempt = TurnAttempt(self.console, self.reconciler, backend, lease, output, progress)
        tool_loop = ToolLoop(self.console, self.backends, self.tools, attempt, lease, output, progress)
        try:
            with progress:
                outcome = await tool_loop.wait_for_outcome(outcome)
            if outcome is None:
                return
            live.reply.references |= {
                "run": outcome.run_id or "",
                "paused_on": ",".join(outcome.action_ids),
                "seq": outcome.event_seq,
            }
            refusal_code = await self.delivery.deliver_answer(
                lease, output, outcome, live, supports_feedback=backend.supports_feedback
            )
        except BaseException:
            # If the turn is abandoned, these keep reconciliation from taking its work for new work.
            if lease.turn and lease.turn.id == turn.id:
                run_id = (outcome.run_id if outcome else progress.run_id) or lease.turn.run_id
                lease.update_turn(run_id=run_id, end_event_seq=outcome.event_seq if outcome else 0)
            await live.abandon_reply()
            raise
        if outcome.ending is Ending.FAILED:
            _notify_trigger_owner(
                lease, notices.describe_failure(outcome.code, outcome.status, outcome.error_type)
            )
        elif refusal_code:
            _notify_trigger_owner(
                lease, notices.describe_refused_answer(output.build_permalink(), refusal_code)
            )
        _finish_turn(lease, outcome, f"answer_refused:{refusal_code}" if refusal_code else "")
        await (
            self.reconciler.reconcile_after_turn(lease, output, outcome)
            if outcome.has_run
            else output.set_final_status()
        )

    async def _stop_if_access_lost(self, lease: ThreadLease) -> None:
        """A turn can wait for the Console for hours."""
        turn = lease.current_turn
        is_delayed = lease.schedule.retry_count or lease.is_recovering
        if is_delayed and turn.text and not turn.run_id and await self.access.check_requester(lease):
            await lease.commit(lambda _, locked: locked.request_stop())

    async def _create_reply(self, lease: ThreadLease, output: ThreadOutput) -> LiveReply:
        thread, turn = lease.thread, lease.current_turn
        # A thread that was adopted in mid-turn has no message on record, but may have a stream.
        is_recovering = lease.is_turn_unconfirmed or not thread.last_prompt_ts
        reply = Reply(
            output.outbox, output.indicator, turn.id, thread.last_prompt_ts, is_recovering=is_recovering
        )
        references = encode_message_references(lease.in_flight_messages)
        reply.references = {"session": lease.session_id, "messages": references, "run": turn.run_id or ""}
        mentionable_ids = {*thread.participant_ids, *lease.session.mentionable_user_ids}
        recipient = await self.directory.get_user(lease.payer_id)
        return LiveReply(reply, recipient, mentionable_ids, self.timing.max_stream_duration)


async def abandon_turn(lease: ThreadLease, notice: str) -> None:
    turn = lease.current_turn
    if not turn.is_stopped:
        references = encode_message_references(lease.in_flight_messages)
        lease.queue_notice(f"failed:{turn.id}", notice, lease.payer_id, messages=references)
        _notify_trigger_owner(lease, notice)
    ending = Ending.CANCELLED if turn.is_stopped else Ending.FAILED
    _finish_turn(
        lease,
        Outcome(ending, code="abandoned", run_id=turn.run_id, event_seq=turn.end_event_seq),
        lease.failure_reason,
    )


def _notify_trigger_owner(lease: ThreadLease, notice: str) -> None:
    if lease.thread.is_trigger_turn:
        lease.queue_trigger_failure(lease.current_turn.id, notice)


def _classify_outcome(outcome: Outcome, failure_reason: str, *, is_stopped: bool) -> tuple[OutcomeKind, str]:
    """Return the kind and the reason to record for the turn's messages."""
    if outcome.ending is Ending.CANCELLED:
        return OutcomeKind.STOPPED, "" if is_stopped else "in_console"
    if outcome.ending is Ending.FAILED or failure_reason:
        return OutcomeKind.FAILED, failure_reason or f"console:{outcome.code or outcome.status or 'error'}"
    if outcome.ending in (Ending.REQUIRES_ACTION, Ending.BUDGET_REACHED):
        return OutcomeKind.PAUSED, outcome.ending
    return OutcomeKind.ANSWERED, "limit" if outcome.ending is Ending.LIMIT_REACHED else ""


def _finish_turn(lease: ThreadLease, outcome: Outcome, failure_reason: str) -> None:
    def record_outcome(_: object, locked: LockedThread) -> None:
        turn, session = locked.current_turn, locked.session
        # The Console stored the prompt at the first pause.
        is_stored = outcome.is_stored or bool(turn.tool_calls)
        if turn.text and (is_stored or outcome.is_content_rejected):
            locked.advance_timestamps(context_cursor_ts=locked.thread.last_prompt_ts)
            locked.remove_pending_context(turn.included_context_ts)
        elif turn.text:
            locked.add_pending_context(message.ts for message in locked.in_flight_messages)
        kind, reason = _classify_outcome(outcome, failure_reason, is_stopped=turn.is_stopped)
        locked.finish_turn(kind, reason, outcome.run_id, outcome.answer_id)
        if is_stored:
            file_ids = [*session.sent_file_ids, *turn.file_ids, *(file.id for file in outcome.files)]
            locked.update_session(
                sent_file_ids=file_ids, unsent_file_names=[] if turn.text else session.unsent_file_names
            )
        if outcome.ending is Ending.REQUIRES_ACTION:
            # Stored before the cards are posted, so that a stop in between finds the pause.
            locked.update_session(state=SessionState.REQUIRES_ACTION)
            locked.update_session(paused_run_id=outcome.run_id, paused_action_ids=outcome.action_ids)
        locked.update_session(delivered_event_seq=max(session.delivered_event_seq, outcome.event_seq))
        locked.update_thread(last_active_at=time.time())
        locked.update_schedule(retry_at=None)
        locked.reset_failures()

    lease.stage_change(record_outcome)
    metrics.turns.labels(outcome.ending.value).inc()
    log.info("turn_ended", outcome=outcome.ending.value, code=outcome.code or None)
