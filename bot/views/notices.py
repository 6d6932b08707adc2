"""Notices for a thread or a user. Each states the error and the next step."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from bot.money import format_usd
from bot.slack.escaping import escape_mrkdwn
from bot.views.blocks import format_code, format_count, format_name
from bot.views.failures import ASK_OPERATOR, ERROR_CODE_ALIASES, FAILURE_MESSAGES, MAY_HAVE_ACTED

_LIMIT_NAMES = {"max_output_tokens": "length", "max_cost": "cost", "max_duration": "time"}
_FILE_ERROR_MESSAGES = {
    "attachments_disabled": "the agent does not take files",
    "unsupported_file_type": "the agent does not take files of this type",
    "no_images": "the agent cannot see images",
    "file_too_large": "it is too large",
    "too_many_files": "this thread has as many files as the agent allows, so start a new thread for it",
    "quota_exceeded": "the Console's storage is full",
    "storage_quota_exceeded": "the Console's storage is full",
    "transfer_failed": "transferring it failed several times",
    "sign_in_page": (
        "Slack would not let me download it, most likely because the app lacks the `files:read` scope"
    ),
    "missing_scope": "the Slack app lacks a scope for files",
    "external": "it is stored outside Slack, so upload a copy or paste its text",
    "unavailable": "it was deleted or is hidden",
    "empty": "it is empty",
    "file_uploads_disabled": "this workspace does not allow uploads",
    "file_upload_size_restricted": "it is larger than this workspace allows",
    "file_type_not_allowed": "this workspace does not allow files of its type",
}

EMPTY_ANSWER = "The agent finished without saying anything. Rephrase your message if you expected an answer."
TRIGGER_REFUSED = (
    "This alert did not start the agent, because its trigger's owner may not use that agent here. "
    "An admin must fix the policy file."
)
STOPPED = "Stopped before the end."
CANCELLED_ELSEWHERE = "This turn was cancelled in the Console. Send a message to go on."
ANSWER_IS_FILE = (
    "This is only the beginning. The whole answer is too long for Slack, so it is in the file below."
)
ANSWER_TRUNCATED = "The Console kept only the beginning of this answer. Ask the agent to repeat it."
NEW_SESSION = (
    "This thread's earlier session was deleted, so the agent starts afresh and remembers nothing above."
)
CONSOLE_DOWN = "I can't reach the agent right now. Nothing is lost: I'll keep trying and answer here."
CONSOLE_BUSY = "The agent is busy. Your message is waiting, and I'll answer here."
TOO_MANY_TURNS = "Many of your other messages are being answered. This one starts when one of them is done."
_WILL_RETRY = "Nothing is lost: I'll keep trying and answer here."
CONSOLE_RATE_LIMITED = (
    f"The Console is limiting this bot's requests. A Console admin can raise the plan's limit. {_WILL_RETRY}"
)
TOKEN_DENIED = f"The Console refuses this bot's API token. {ASK_OPERATOR} it. {_WILL_RETRY}"
ADDRESS_DENIED = (
    f"The Console does not allow this bot's IP address. Ask a Console admin to allow it. {_WILL_RETRY}"
)
SLACK_DOWN = f"Slack is refusing some of my requests right now. {_WILL_RETRY}"
CAP_IS_RESERVED = "Other running turns may use what is left of the monthly cap. This waits until they finish."
DATABASE_UNAVAILABLE = (
    "I can't reach my database right now. I'll look for your message again when it is back."
)
BLOCKED_BY_ACTION = "Your message is waiting until the request above is settled. `!stop` cancels both."
ANSWER_HAS_FILE = (
    "An answer cannot have a file, so I did not take your message as one. "
    "It waits, and goes to the agent once you have answered or skipped the question."
)
BLOCKED_BY_BUDGET = "Your message is waiting until this thread's budget is raised. `!stop` drops it."
CARD_REFUSED = (
    "The agent waits for a decision that I could not show here. "
    "Find it on my Home tab or in the Console, or type `!stop`."
)
NOBODY_CAN_APPROVE = (
    "Nobody who may approve this can see it here. Deny it, and ask again in a channel that an approver is in."
)
REQUEST_DELAYED = (
    "I can't get through to the Console or Slack right now. I'll keep trying, and tell you here."
)
REQUEST_FAILED = f"That did not work. Try again, and if it fails again, {ASK_OPERATOR.lower()} its logs."

_DENIAL_MESSAGES = {
    "inactive": "I could not confirm who you are, so I did nothing. Try again, or ask an admin.",
    "guest": "Guests can't use this agent. Ask a full member to do it for you.",
    "outsider": "People from other organisations can't use this agent here.",
    "channel": (
        "I don't answer in this channel. Send me a direct message, or ask an admin to add the channel."
    ),
    "external": (
        "I don't answer in channels shared with other organisations. Send me a direct message instead."
    ),
    "thread_full": "Too many messages are waiting in this thread, so I did not take that one. "
    "Send it again when they are answered, or type `!stop` to drop them.",
    "person_full": "Too many of your messages are waiting, so I did not take that one. "
    "Send it again when they are answered.",
    "overtaken": "I found one of your commands late, when the thread had moved on, "
    "so I did not carry it out now. Type it again if you still want it.",
    "channel_not_visible": "I can't see that thread's channel, so I did nothing. Invite me to it.",
    "unreadable_arguments": "The arguments cannot be shown, so this request can only be denied here.",
    "automation_limit": "Too many of your messages came through an app, so I did not take that one. "
    "This ends loops between automations. A message that you type yourself still works.",
    "addressed_answer": "Your message starts by mentioning someone, so I did not take it as your answer. "
    "To answer with it, mention me first, or use *Answer*.",
    "muted_answer": "I am muted in this thread, so I did not take your message as your answer. "
    "Mention me, or use *Answer*.",
    "empty_answer": "Your message has no text, so I did not take it as your answer.",
    "admins_only": "Only admins can do that.",
    "participants_only": "Only people who have written in that thread can do that.",
    "owner_only": "Only the person who started that thread, or an admin, can do that.",
    "cannot_see": "That request is in a conversation that you are not in.",
    "not_requester": "Only the person who asked, or an admin, can decide this. It stays open.",
    "not_approver": "Only the named approvers can decide this. It stays open.",
    "own_request": "You can't approve your own request. It stays open for someone else, or you can deny it.",
    "never_approves": "Guests and people from other organisations can't approve tools. It stays open.",
    "needs_review": "The card does not show all of the arguments, so use *Review* to read and approve them.",
    "no_edits": "Arguments can't be edited here, so nothing was decided.",
    "no_remembering": "A tool can't be allowed for the rest of this thread, so nothing was decided.",
    "requester_lost_access": "The person who asked for this may no longer use the agent.",
    "decider_lost_access": "It was delayed, and you may no longer decide this.",
    "agent_users": "You are not among the people who may use this thread's agent. `!agents` lists yours.",
    "agent_channel": "This thread's agent does not answer here. `!agents` lists where you can use it.",
    "own_edit": "You edited these arguments, so someone else must approve them.",
    "already_approved": "You have already approved this. It needs other people too.",
    "card_outdated": "The request has changed since you saw it, so nothing was decided. Read it again.",
    "policy_denies": "The policy does not allow this call, so it can only be denied.",
    "policy_denies_edit": "The policy does not allow the call with these arguments, so nothing changed.",
    "policy_changed": "The policy changed before it was sent, so the approvals start again.",
    "approver_lost_access": "Someone who approved it earlier may no longer do so, "
    "and it needs another approval.",
    "revoked": "The tool is no longer allowed for this thread.",
    "not_a_choice": "That choice does not fit this request, so nothing was decided.",
}


def describe_refusal(reason: str) -> str:
    return _DENIAL_MESSAGES[reason]


def describe_failure(code: str, status: int = 0, error_type: str = "") -> str:
    keys = (
        ERROR_CODE_ALIASES.get(code, code),
        ERROR_CODE_ALIASES.get(error_type, error_type),
        {403: "forbidden", 413: "too_large"}.get(status),
    )
    message = next((FAILURE_MESSAGES[key] for key in keys if key in FAILURE_MESSAGES), None)
    if message:
        return message
    if 400 <= status < 500:
        return f"The Console refused this ({quote_code(code or str(status))}). {ASK_OPERATOR} the agent."
    return f"The agent failed ({quote_code(code or 'agent_error')}). {MAY_HAVE_ACTED}"


def describe_refused_read(code: str) -> str:
    return (
        f"Slack would not let me read what I needed ({quote_code(code)}), so I gave up. "
        f"{ASK_OPERATOR} the Slack app. {MAY_HAVE_ACTED}"
    )


def describe_unreadable_session(cause: str) -> str:
    return f"I can't read this thread's session, so your message keeps waiting. `!stop` drops it. {cause}"


def describe_refused_tool_result(cause: str) -> str:
    return f"The agent asked for a tool that I don't have and took no reply, so I stopped it. {cause}"


def describe_warnings(warnings: Sequence[str]) -> str:
    return "\n".join(f"The Console reports: {format_code(warning, 200)}" for warning in warnings[:5])


def describe_unmetered_agent(agent: str) -> str:
    return (
        f"The Console records no spend for the agent {format_code(agent)}, "
        "as for every connected or flow agent. "
        "So neither a thread's cap nor a monthly cap limits it. Its owner can limit it where it runs."
    )


def describe_rejected_token(*, is_address: bool) -> str:
    cause = (
        "The Console does not allow this bot's IP address. A Console admin can allow it."
        if is_address
        else "The Console rejects this bot's API token. "
        "Whoever runs the bot must set a new `COGNIPEER_API_KEY` and restart it."
    )
    return f"{cause} Until then nobody gets an answer, and messages wait for up to a day."


def describe_unsatisfiable_rule(label: str, required_count: int, available_count: int) -> str:
    return (
        f"The rule {format_code(label)} needs {format_count(required_count, 'approval')}, but only "
        f"{available_count} of the people who may give one can see this request. "
        "Deny it and ask in a channel that they are in, or ask an admin to fix the policy."
    )


def describe_trigger_failure(link: str, notice: str) -> str:
    return f"Your trigger did not answer <{link}|an alert>: {notice}"


def describe_refused_trigger(channel_id: str) -> str:
    return (
        f"A trigger in the policy file matched an alert in <#{channel_id}>, where I may not answer. "
        "Check `BOT_CHANNELS`, and `BOT_EXTERNAL_CHANNELS` if the channel is shared outside."
    )


def describe_skipped_alerts(skipped_count: int, max_per_hour: int) -> str:
    return (
        f"I skipped {format_count(skipped_count, 'alert')}, because this trigger starts the agent at most "
        f"{format_count(max_per_hour, 'time')} an hour. To have one looked at, mention me in its thread."
    )


def describe_invalid_policy(problems: str) -> str:
    text = escape_mrkdwn(problems[:2000]).replace("`", "'")
    return (
        "I did not load the changed policy file, so the last good one is still in force. "
        f"A restart would fail until it is fixed.\n```{text}```"
    )


def describe_unredacted_cards(links: Sequence[str]) -> str:
    cards = ", ".join(f"<{link}|{index}>" for index, link in enumerate(links[:20], 1))
    return (
        f"I erased some arguments from the audit log, but Slack would not let me remove them from "
        f"{format_count(len(links), 'approval card')}. Delete those by hand: {cards}"
    )


def describe_late_form_error(link: str, error: str) -> str:
    return f"About your form for <{link}|that thread>: {error}"


def describe_for_direct_message(link: str, notice: str) -> str:
    return f"I could not post this in <{link}|that thread>: {notice}"


def describe_limit(reason: str) -> str:
    limit = f"{_LIMIT_NAMES[reason]} limit" if reason in _LIMIT_NAMES else "limit"
    return f"The answer was cut short by the agent's {limit}. Ask it to go on."


def describe_file_error(name: str, code: str, max_size_mb: float = 0) -> str:
    reason = _FILE_ERROR_MESSAGES.get(code) or f"it was refused ({quote_code(code)})"
    limit = f" (the limit is {max_size_mb:g} MB)" if code == "file_too_large" and max_size_mb else ""
    return f"the file “{format_name(name, 100)}”: {reason}{limit}"


def describe_omissions(file_errors: list[str]) -> str:
    lines = [f"• {escape_mrkdwn(file_error)}" for file_error in file_errors[:10]]
    overflow_lines = [f"• and {len(file_errors) - 10} more"] if len(file_errors) > 10 else []
    return "\n".join(["The agent got your message, but not:", *lines, *overflow_lines])


def describe_failed_upload(name: str, code: str) -> str:
    file_error = escape_mrkdwn(describe_file_error(name, code))
    return f"I could not attach {file_error}. It is in the session in the Console."


def describe_refused_answer(link: str, code: str) -> str:
    return (
        f"Slack would not let me answer in <{link}|that thread> ({quote_code(code)}). "
        "It may be locked or archived, "
        "or I may have been removed. The agent did its work, and the answer is in its session in the Console."
    )


def describe_reached_cap(spender: str, cap: Decimal) -> str:
    month_start = datetime.now(UTC).replace(day=1)
    renewal = (month_start + timedelta(days=32)).replace(day=1)
    return (
        f"{spender} has reached the monthly cap of {format_usd(cap)}, so this did not run. "
        f"The cap resets on {renewal.day} {renewal:%B %Y} (UTC). Only an admin can have it raised sooner."
    )


def describe_near_cap(spender: str, spent: Decimal, cap: Decimal, setting: str) -> str:
    return (
        f"{spender} has spent {format_usd(spent)} of the monthly cap of {format_usd(cap)}. "
        f"At the cap, new turns are refused. To allow more, raise `{setting}` in the bot's configuration."
    )


def format_spender(user_id: str = "", agent_key: str = "") -> str:
    return (
        f"<@{user_id}>"
        if user_id
        else f"The agent {format_code(agent_key)}"
        if agent_key
        else "This workspace"
    )


def describe_stop(user: str, dropped_count: int) -> str:
    return f"<@{user}> stopped the agent." + (
        f" I dropped {format_count(dropped_count, 'waiting message')}." if dropped_count else ""
    )


def quote_code(code: str) -> str:
    return f"`{re.sub(r'[^A-Za-z0-9_.-]', '', code)[:60]}`"
