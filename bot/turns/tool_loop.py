"""Answers the agent's calls to the read tools within their turn.

The run pauses for each call, but the turn does not. So it keeps its reply, its status and its spend
reservation, and nothing else in the bot sees a pause.
"""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from typing import Any

import structlog

from bot.backends.outcome import Ending, Outcome
from bot.backends.protocol import Submission, TurnBackend
from bot.backends.references import parse_log_id
from bot.backends.selection import Backends
from bot.client_tools.execution import ReadTools, ToolResult
from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleRefusalError, SessionNotFoundError
from bot.console.models import PendingAction
from bot.prompts.format import parse_marker
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.runtime.timing import poll_with_backoff
from bot.slack.client import SlackError
from bot.turns.progress import TurnProgress
from bot.turns.submission import TurnAttempt
from bot.turns.tool_calls import ToolCall, fetch_logged_calls, find_read_call, load_calls, merge_outcome
from bot.views import reading
from storage.locked_thread import LockedThread
from storage.records import Action
from storage.states import ExecutionMode
from storage.transaction import Transaction

log = structlog.get_logger()

_STOP_POLL_INTERVAL = 0.25
# After these, the session shows what became of the call.
_RETRY_CODES = {"action_not_pending", "action_cancelled", "action_expired", "agent_run_conflict"}
_REFUSED_OUTPUT = {"error": "The Console did not accept the result. Ask for a smaller range."}


@dataclass(frozen=True)
class ToolLoop:
    """One attempt. It never raises `RetryLaterError`, whose retry would not look for the reply's stream."""

    console: ConsoleClient
    backends: Backends
    tools: ReadTools
    attempt: TurnAttempt
    lease: ThreadLease
    output: ThreadOutput
    progress: TurnProgress

    @property
    def _backend(self) -> TurnBackend:
        return self.backends.select(self.lease)

    @property
    def _calls(self) -> list[ToolCall]:
        return load_calls(self.lease.current_turn)

    async def wait_for_outcome(self, outcome: Outcome | None) -> Outcome | None:
        """Like `TurnAttempt.wait_for_outcome`, but only an end or another kind of pause is an outcome."""
        lease = self.lease
        for call in self._calls:
            self._show_call(call)
        if self._calls:
            outcome = await self._continue_after_call()
        elif not (outcome := outcome or await self.attempt.wait_for_outcome()):
            return None
        if lease.is_turn_unconfirmed and outcome.run_id:
            await self._add_calls(await fetch_logged_calls(self.console, lease.session.session_id, outcome))
        while True:
            marker = "" if self._calls else parse_marker(lease.current_turn.text)
            outcome = await self._backend.complete_outcome(lease, marker, outcome)
            if not (action := find_read_call(outcome)):
                return merge_outcome(self._calls, outcome)
            lease.update_turn(run_id=outcome.run_id)
            lease.update_session(
                delivered_event_seq=max(lease.session.delivered_event_seq, outcome.event_seq)
            )
            await self._add_calls([ToolCall.from_pause(action, outcome)])
            outcome = await self._continue_after_call()

    async def _continue_after_call(self) -> Outcome:
        """Return the outcome that follows the last stored call, whoever resolves that call."""
        lease, action_id = self.lease, self._calls[-1].action_id
        async for _ in poll_with_backoff(0.05, 5):
            await lease.reload_snapshot()
            session_id, run_id = lease.session.session_id, lease.current_turn.run_id
            if lease.current_turn.is_stopped:
                await self.console.cancel_run(session_id, run_id)
            pending = (await self.console.get_session(session_id)).pending_actions
            if action := next((each for each in pending if each.id == action_id), None):
                outcome = None if lease.current_turn.is_stopped else await self._answer_call(action)
            else:
                await self._close_call()
                outcome = await self._find_continuation()
            # The Console reopens an action whose continuation could not start.
            if outcome and all(each.id != action_id for each in outcome.actions):
                return replace(outcome, run_id=outcome.run_id or run_id)
        raise AssertionError("poll_with_backoff does not end")

    async def _answer_call(self, action: PendingAction) -> Outcome | None:
        """Return None if the session must be read again."""
        lease = self.lease
        if self._calls[-1].resolution is None:
            if not (result := await self._run_unless_stopped(action)):
                return None
            await self._store_result(result)
        if lease.current_turn.is_stopped:
            return None
        record = Action(id=action.id, thread_key=lease.key, resolution=self._calls[-1].resolution or {})
        try:
            submission = await self._backend.resolve_action(lease, record)
        except SessionNotFoundError:
            raise
        except ConsoleRefusalError as refusal:
            return await self._handle_refusal(action, refusal)
        await self._update_call(resolution=None)
        return await self._wait_for_submission(submission)

    async def _run_unless_stopped(self, action: PendingAction) -> ToolResult | None:
        """A stop can come from another replica, so only the database shows it."""
        lease, asker_id = self.lease, await self._find_asker()
        task = asyncio.create_task(self.tools.run_call(lease.thread, asker_id, action, len(self._calls)))
        try:
            while not (await asyncio.wait([task], timeout=_STOP_POLL_INTERVAL))[0]:
                await lease.reload_snapshot()
                if lease.current_turn.is_stopped:
                    return None
            return task.result()
        finally:
            task.cancel()

    async def _find_asker(self) -> str | None:
        """A reminder or a message in the Console can have a requester who pays, but who did not ask."""
        turn, session = self.lease.current_turn, self.lease.session
        if turn.text or not session.requester_id:
            return session.requester_id
        events = await self.console.list_events(session.session_id, 0, ["user.message"])
        prompt = next((each.data for each in reversed(events) if each.run_id == turn.run_id), {})
        is_from_slack = not prompt.get("origin") and parse_log_id(str(prompt.get("content")))
        return session.requester_id if is_from_slack else None

    async def _store_result(self, result: ToolResult) -> None:
        lease, record = self.lease, result.record
        reason = record.reason if record else ""
        is_reported = any(call.failure_reason == reason for call in self._calls)
        status = "error" if "error" in result.resolution else "complete"
        await self._update_call(result, resolution=result.resolution, status=status, failure_reason=reason)
        if result.asker_id and reason and not is_reported:
            notice = reading.describe_gaps([(reading.TOOL_SUBJECT, reading.FAILURES[reason])])
            with contextlib.suppress(SlackError):
                await self.output.send_ephemeral_notice(result.asker_id, lease.thread.last_prompt_ts, notice)

    async def _handle_refusal(self, action: PendingAction, refusal: ConsoleRefusalError) -> Outcome | None:
        lease, code = self.lease, refusal.code
        if code == "agent_background_disabled" and self._backend.is_idempotent:
            lease.update_session(execution_mode=ExecutionMode.SYNC)
        elif code == "invalid_resolution" and self._calls[-1].resolution != _REFUSED_OUTPUT:
            await self._update_call(resolution=_REFUSED_OUTPUT, status="error")
        elif code not in _RETRY_CODES:
            session = await self.console.get_session(lease.session.session_id)
            # Otherwise the result was accepted, and the log shows how the continuation failed.
            if any(each.id == action.id for each in session.pending_actions):
                log.warning("tool_result_refused", code=code, status=refusal.status)
                await self.console.cancel_run(session.id, lease.current_turn.run_id)
                return Outcome(Ending.FAILED, code=code, status=refusal.status, error_type=refusal.error_type)
        return None

    async def _find_continuation(self) -> Outcome:
        lease = self.lease
        if run_id := lease.current_turn.run_id:
            return await self._wait_for_submission(Submission(run_id))
        if outcome := await self._backend.wait_for_logged_turn(lease, "", self.progress):
            return outcome
        # After a timeout, a turn that had no run continues as one.
        session = lease.session
        events = await self.console.list_events(
            session.session_id, session.delivered_event_seq, ["session.status_running"]
        )
        if events and events[0].run_id:
            return await self._wait_for_submission(Submission(events[0].run_id))
        is_cancelled = (await self.console.get_session(session.session_id)).stop_reason == Ending.CANCELLED
        return (
            Outcome(Ending.CANCELLED) if is_cancelled else Outcome(Ending.FAILED, code="agent_run_not_found")
        )

    async def _wait_for_submission(self, submission: Submission) -> Outcome:
        if submission.run_id and submission.run_id != self.lease.current_turn.run_id:
            await self.lease.commit(lambda _, locked: locked.update_turn(run_id=submission.run_id))
        return await self.attempt.wait_for_submission(submission)

    async def _add_calls(self, calls: list[ToolCall]) -> None:
        known_ids = {call.action_id for call in self._calls}
        if new_calls := [call for call in calls if call.action_id not in known_ids]:
            stored = [call.model_dump() for call in [*self._calls, *new_calls]]
            await self.lease.commit(lambda _, locked: locked.update_turn(tool_calls=stored))
            for call in new_calls:
                self._show_call(call)

    async def _close_call(self) -> None:
        """For a call that is no longer pending. One that the bot never read has failed."""
        status = self._calls[-1].status
        await self._update_call(resolution=None, status="error" if status == "in_progress" else status)

    async def _update_call(self, result: ToolResult | None = None, **fields: Any) -> None:
        """Change the last call, and audit `result` in the same transaction."""
        *earlier, call = self._calls
        call = call.model_copy(update=fields)

        def store_call(tx: Transaction, locked: LockedThread) -> None:
            locked.update_turn(tool_calls=[each.model_dump() for each in [*earlier, call]])
            if result and result.record:
                result.record.add_to_audit_log(tx, locked.key, result.asker_id)

        await self.lease.commit(store_call)
        self.progress.show_call(call.action_id, call.tool_name, call.status)

    def _show_call(self, call: ToolCall) -> None:
        self.progress.show_paused_text(call.text)
        self.progress.show_call(call.action_id, call.tool_name, call.status)
