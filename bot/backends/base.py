"""What the backends have in common."""

import asyncio
import time
from dataclasses import dataclass, replace

from bot.backends.outcome import ACTIVE_STATUSES, TURN_EVENT_TYPES, Ending, Outcome, group_events_without_run
from bot.backends.protocol import Submission, TurnListener
from bot.backends.references import MESSAGES_KEY, encode_message_references, parse_log_id
from bot.console.client import ConsoleClient
from bot.console.errors import UNRECOGNIZED_RESPONSE, ConsoleBusyError, ConsoleUnavailableError
from bot.console.models import Event, Run
from bot.runtime.timing import Timing, poll_with_backoff
from storage.records import Action
from storage.snapshots import ThreadSnapshot
from storage.states import SessionState

_MAX_POLL_DELAY = 5
_GENERIC_ERROR_CODES = ("", "agent_error", "agent_run_failed")


def build_runtime_context(thread: ThreadSnapshot) -> dict[str, str]:
    return {"slack_user_id": thread.session.requester_id or "", "slack_channel_id": thread.thread.channel_id}


def is_prompt_of(event: Event, thread: ThreadSnapshot, marker: str) -> bool:
    content = str(event.data.get("content")) if event.type == "user.message" else ""
    # A restored database can hold an earlier version of the turn, with the same id and another marker.
    return marker in content or (parse_log_id(content) or [None])[0] == thread.current_turn.id


def predates_database(thread: ThreadSnapshot, run: Run) -> bool:
    restored_at, has_ended = thread.session.restored_at, Outcome.from_result(run) is not None
    return restored_at is not None and has_ended and (run.completed_at or run.created_at) <= restored_at


@dataclass
class BaseBackend:
    console: ConsoleClient
    timing: Timing

    is_idempotent = True
    _long_poll_timeout = 0

    async def submit_turn(self, thread: ThreadSnapshot, listener: TurnListener) -> Submission:
        turn = thread.current_turn
        result = await self.console.create_response(
            agent=thread.thread.agent_key or "",
            session_id=thread.session.session_id,
            text=turn.text,
            file_ids=turn.file_ids,
            context=build_runtime_context(thread),
            metadata={MESSAGES_KEY: encode_message_references(thread.in_flight_messages)},
            key=turn.id if self.is_idempotent else None,
            user_id=thread.payer_id,
            on_run=listener.on_start,
            on_text=listener.on_text,
        )
        return Submission.from_result(result)

    async def wait_for_run(self, run_id: str, listener: TurnListener) -> Outcome:
        listener.on_start(run_id)
        delay, recognized_at = 0.25, time.monotonic()
        while True:
            polled_at = time.monotonic()
            if not (run := await self.console.get_run(run_id, self._long_poll_timeout or None)):
                return Outcome(Ending.FAILED, code="agent_run_not_found", run_id=run_id)
            if outcome := Outcome.from_result(run):
                return outcome
            if run.status in ACTIVE_STATUSES:
                recognized_at = time.monotonic()
            elif time.monotonic() - recognized_at > self.timing.delay_notice_threshold:
                # The worker's retries notify the thread, and let a stop end the turn.
                raise ConsoleUnavailableError(200, UNRECOGNIZED_RESPONSE)
            try:
                await asyncio.wait_for(
                    listener.idle_event.wait(), max(0, polled_at + delay - time.monotonic())
                )
            except TimeoutError:
                delay = min(2 * delay, _MAX_POLL_DELAY)
            else:
                # The run becomes final just after its idle event.
                listener.idle_event.clear()
                delay = 0.004

    async def wait_for_logged_turn(
        self, thread: ThreadSnapshot, marker: str, listener: TurnListener
    ) -> Outcome | None:
        listener.on_start(None)
        session_id = thread.session.session_id
        async for _ in poll_with_backoff(max_delay=_MAX_POLL_DELAY):
            if not (await self.console.get_session(session_id)).is_running:
                break
        if not (events := _find_turn_events(await self._list_undelivered_events(thread), thread, marker)):
            return None
        outcome, started_at, ended_at = (
            Outcome.from_events(events),
            events[0].created_at,
            events[-1].created_at,
        )
        if outcome.files or not (started_at and ended_at):
            return outcome
        # Earlier builds log no event for a file that the agent creates.
        files = [
            file
            for file in await self.console.list_files(session_id)
            if file.id not in thread.current_turn.file_ids
        ]
        return replace(
            outcome,
            files=[file for file in files if file.created_at and started_at <= file.created_at <= ended_at],
        )

    async def complete_outcome(self, thread: ThreadSnapshot, marker: str, outcome: Outcome) -> Outcome:
        if outcome.run_id:
            return await self._add_error_code(thread, outcome.run_id, outcome)
        if not outcome.has_run:
            return outcome
        # Work without a run is identified only by its position in the log, so the cursor must pass it.
        events = await self._list_undelivered_events(thread)
        if groups := list(group_events_without_run(events)):
            return replace(
                outcome, event_seq=(_find_turn_events(events, thread, marker) or groups[-1])[-1].seq
            )
        # A continuation may have kept the paused run's id, which its response does not include.
        return replace(outcome, run_id=events[-1].run_id) if events and not marker else outcome

    async def cancel_turn(self, thread: ThreadSnapshot) -> bool:
        session, turn = thread.session, thread.turn
        if not turn and thread.is_stop_requested and thread.state is SessionState.REQUIRES_ACTION:
            await self.console.cancel_run(session.session_id, session.paused_run_id)
        elif turn and turn.is_stopped:
            if not (run_id := turn.run_id or await self._find_run_by_key(thread)):
                return False
            await self.console.cancel_run(session.session_id, run_id)
        return True

    async def resolve_action(self, thread: ThreadSnapshot, action: Action) -> Submission:
        result = await self.console.resolve_action(
            thread.session.session_id,
            action.id,
            # The bot holds such a grant itself, so that it sees every later call.
            {name: value for name, value in action.resolution.items() if name != "remember_for_session"},
            background=self.is_idempotent,
            user_id=action.decided_by or thread.acting_user_id,
            context=build_runtime_context(thread),
        )
        return Submission(result.id) if isinstance(result, Run) else Submission.from_result(result)

    def is_safe_to_resubmit(self, error: ConsoleBusyError) -> bool:
        return self.is_idempotent or error.is_run_limit

    async def _find_run_by_key(self, thread: ThreadSnapshot) -> str | None:
        return None

    async def _list_undelivered_events(self, thread: ThreadSnapshot) -> list[Event]:
        session = thread.session
        return await self.console.list_events(
            session.session_id, session.delivered_event_seq, TURN_EVENT_TYPES
        )

    async def _add_error_code(self, thread: ThreadSnapshot, run_id: str, outcome: Outcome) -> Outcome:
        """A run or its stream can report a generic failure whose cause is only in the other or the log."""
        if outcome.ending is not Ending.FAILED or outcome.code not in _GENERIC_ERROR_CODES:
            return outcome
        if outcome.code == "agent_run_failed" and (run := await self.console.get_run(run_id)):
            outcome = Outcome.from_result(run) or outcome
            if outcome.code not in _GENERIC_ERROR_CODES:
                return outcome
        session = thread.session
        events = await self.console.list_events(
            session.session_id, session.observed_event_seq, ["session.error"]
        )
        codes = [event.data.get("code") for event in events if event.run_id == run_id]
        return replace(outcome, code=next(filter(None, codes), outcome.code))


def _find_turn_events(events: list[Event], thread: ThreadSnapshot, marker: str) -> list[Event] | None:
    """A turn without a prompt has an empty `marker`, which matches the first group."""
    groups = group_events_without_run(events)
    return next(
        (group for group in groups if any(is_prompt_of(event, thread, marker) for event in group)), None
    )
