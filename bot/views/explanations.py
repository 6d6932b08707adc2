"""What became of a message, in words that suit both Slack and a terminal."""

from collections.abc import Callable

from bot.console.errors import IDENTITY_PREFIX
from bot.views.notices import quote_code
from storage.records import Message, MessageOutcome
from storage.repositories.outcomes import RETENTION_DAYS, MessageTrace
from storage.snapshots import CAPPED_STATES, ThreadSnapshot
from storage.states import ActionState, MessageState, OutcomeKind, SessionState

LINK_REQUIRED = "Add a link to the message after `why`. The message's menu has *Copy link*."

_HEADLINES = {
    OutcomeKind.WAITING: "Waiting.",
    OutcomeKind.HELD: "Waiting for its author to click Run it. It was found late, or may have run already.",
    OutcomeKind.PAUSED: "Paused.",
    OutcomeKind.ANSWERED: "Answered.",
    OutcomeKind.STOPPED: "Its turn started, and was stopped before the end.",
    OutcomeKind.FAILED: "Not answered, because of an error.",
    OutcomeKind.REFUSED: "Not answered, because it was refused.",
    OutcomeKind.DROPPED: "Not answered, because it was withdrawn.",
    OutcomeKind.IGNORED: "Not answered, because it was not for the bot.",
    OutcomeKind.HANDLED: "Handled.",
}
# By the part of a reason before its colon. The rest is an error code.
_REASONS = {
    "app": "An app wrote it.",
    "muted": "The thread was muted, and it did not mention the bot.",
    "second_participant": "Several people had written in the thread, and it did not mention the bot.",
    "addressed_to_other": "It began by mentioning someone else.",
    "mention_removed": "An edit removed its mention of the bot while it waited.",
    "overtaken": "It arrived late, after the thread had moved on.",
    "channel": "The channel is not allowed: it is not in `BOT_CHANNELS`.",
    "external": "The channel is not allowed: it is shared outside, and not in `BOT_EXTERNAL_CHANNELS`.",
    "channel_not_visible": "The bot could not see the channel.",
    "guest": "Its author is a guest, and `BOT_ALLOW_GUESTS` is off.",
    "outsider": "Its author is from another organisation.",
    "inactive": "Its author's account is deactivated, or Slack did not know it.",
    "thread_full": "Too many messages were waiting in the thread.",
    "person_full": "Too many of its author's messages were waiting.",
    "automation_limit": "Too many of its author's messages came through an app.",
    "agent_users": "The policy does not let its author, or its trigger's owner, use the thread's agent.",
    "agent_channel": "The policy does not let the thread's agent answer there.",
    "trigger_limit": "Its trigger had reached `max_per_hour`.",
    "old_alert": "The alert was found over an hour late, or may have run already.",
    "workspace_removed": "The bot was removed from its workspace.",
    "monthly_cap": "A monthly cap was reached.",
    "empty_answer": "It had no text to answer the agent's question with.",
    "stopped": "Someone stopped the thread.",
    "message_deleted": "It was deleted in Slack.",
    "session_deleted": "The thread's session was deleted.",
    "erasure": "Its author's data was erased.",
    "command": "It was a command, whose reply is private.",
    "typed_answer": "It was taken as the answer to the agent's question.",
    "restored": "That was before the database was restored, so the details are lost.",
    "limit": "The agent's own limit cut the answer short.",
    "in_console": "It was cancelled in the Console.",
    "at_cap": "It reached the thread's cap.",
    "request_ended": "The approval or question that it waited for was cancelled, or expired.",
    "cap_reserved": "Other running turns have reserved the rest of a monthly cap.",
    "too_many_turns": "Its author had as many turns running as one person may.",
    "console_busy": "The Console is busy, or is limiting requests.",
    "console_access": "The Console rejected the bot's API token or IP address.",
    "identity": "The Console would not run it as its author.",
    "console": "The Console or the agent failed.",
    "slack_lookup": "A lookup in Slack failed.",
    "slack": "A call to Slack failed.",
    "answer_refused": "Slack would not let the bot post the answer, which is in the Console.",
    "bug": "Something went wrong in the bot. Its log has `step_failed`.",
}


def describe_trace(
    trace: MessageTrace, thread: ThreadSnapshot | None, format_time: Callable[[float], str]
) -> list[str]:
    outcome, message = trace.outcome, trace.unfinished
    if message and message.state is MessageState.HELD:
        lines = [_HEADLINES[OutcomeKind.HELD]]
    elif message and thread:
        lines = [_describe_progress(message, outcome, thread)]
    elif outcome and outcome.kind is OutcomeKind.PAUSED and thread:
        lines = [f"Its turn was paused. {_describe_pause(thread)}"]
    elif outcome:
        lines = [f"{_HEADLINES[outcome.kind]} {_describe_reason(outcome.reason)}".strip()]
    else:
        lines = [_HEADLINES[OutcomeKind.WAITING]]
    if record := outcome or message:
        lines.append(f"Received: {format_time(record.received_at)}")
    if outcome and outcome.started_at and not message:
        lines.append(f"Turn started after: {_format_duration(outcome.started_at - outcome.received_at)}")
        label = "paused" if outcome.kind is OutcomeKind.PAUSED else "ended"
        lines.append(f"Turn {label} after: {_format_duration(outcome.recorded_at - outcome.received_at)}")
    if outcome and outcome.run_id:
        lines.append(f"Run: {quote_code(outcome.run_id)}")
    return lines


def describe_unknown_message(*, is_restricted: bool = False) -> list[str]:
    causes = [
        *(["Someone else wrote it. Only its author and admins can ask."] if is_restricted else []),
        "It did not mention the bot, and was not in a thread that the bot had joined.",
        "The bot is not in that channel. Invite it.",
        "Another process uses the same Slack app, and took the event.",
        "The bot was down or past Slack's event limit, and no backfill has found the message.",
        f"It is more than {RETENTION_DAYS} days old, or its record was erased or is not in this database.",
    ]
    return [
        "The bot has no record of receiving that message. The likely causes:",
        *(f"• {c}" for c in causes),
    ]


def _describe_progress(message: Message, outcome: MessageOutcome | None, thread: ThreadSnapshot) -> str:
    if thread.schedule.retry_count and outcome and (cause := _describe_reason(outcome.reason)):
        return f"Waiting for a retry. {cause}"
    if message.state is MessageState.IN_FLIGHT:
        return "The agent is working on it."
    if thread.is_paused:
        return f"Waiting behind an earlier turn. {_describe_pause(thread)}"
    if thread.turn:
        return "Waiting for the thread's current turn to end."
    return "Waiting for its turn to start. If this lasts, the bot is not running."


def _describe_pause(thread: ThreadSnapshot) -> str:
    if thread.state in CAPPED_STATES:
        return "The thread is at its cap, and waits for a higher budget."
    if thread.state is SessionState.RUNNING:
        return "The agent is working on it again."
    kinds = {action.details.get("kind") for action in thread.list_actions(ActionState.OPEN)}
    if "tool_approval" in kinds:
        return "The agent waits for an approval."
    return "The agent waits for an answer to its question." if kinds else "It waits for the Console."


def _describe_reason(reason: str) -> str:
    name, _, code = reason.replace(f"console:{IDENTITY_PREFIX}", IDENTITY_PREFIX).partition(":")
    return _REASONS.get(name, "") + (f" Code: {quote_code(code)}" if code else "")


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
