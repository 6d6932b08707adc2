"""Views of thread caps and monthly spend."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from bot.money import format_usd
from bot.views import blocks as b
from bot.views.blocks import Form, Json, Panel
from storage.snapshots import CAPPED_STATES, ThreadSnapshot
from storage.states import SessionState

LIMITED_BY_AGENT_BUDGET = (
    "The agent has a budget of its own, which Slack can lower but not raise or remove. Nothing changed. "
    "Ask the agent's owner to raise it in the Console, or start a new thread."
)
MONTH_IS_RESERVED = (
    "Running turns may already use what is left of the monthly cap, so this one cannot be given more. "
    "Nothing changed. Try again when it has paused or finished."
)
UNKNOWN_REQUESTER = (
    "No message in this thread started it, so I cannot tell whose access it should have. "
    "Mention me to continue it with yours."
)
NO_CAP_TO_SET = "That thread has no cap, so give an amount too, such as `budget 10 pause`."
CAP_CHANGED = Panel("This thread reached its budget, which has since been changed.")
CAP_SESSION_DELETED = Panel("This thread reached its budget. Its session has since been deleted.")


@dataclass(frozen=True)
class MonthlySpend:
    name: str | None  # None for the current month.
    user_spend: Decimal
    user_cap: Decimal | None
    # The remaining fields are set only for admins.
    total: Decimal | None = None
    total_cap: Decimal | None = None
    top_users: Sequence[tuple[str, Decimal]] = ()
    top_channels: Sequence[tuple[str, Decimal]] = ()


def describe_spend(thread: ThreadSnapshot) -> str:
    spent = "Spend unknown" if thread.spent_usd is None else f"{format_usd(thread.spent_usd)} spent"
    if not thread.is_cap_initialized:
        return spent
    return (
        f"{spent}, no cap"
        if thread.budget.cap_usd is None
        else f"{spent} of a {format_usd(thread.budget.cap_usd)} cap"
    )


def build_card(thread: ThreadSnapshot) -> Panel:
    effect = (
        "Raising it lets the agent go on, and answer"
        if thread.state is SessionState.BUDGET_PAUSED
        else "Raising it lets the agent answer"
    )
    text = f":moneybag: *This thread has reached its budget.*\n{describe_spend(thread)}."
    hint = f"{effect} any waiting messages. <@{thread.thread.owner_id}> or an admin can raise it."
    return Panel(
        text,
        [
            b.build_section(text),
            b.build_context(hint),
            b.build_actions([build_raise_button(thread, is_at_cap=True)]),
        ],
    )


def build_raise_button(thread: ThreadSnapshot, *, is_at_cap: bool = False) -> Json:
    if is_at_cap or (thread.stored_budget and thread.budget.card_ts) or thread.state in CAPPED_STATES:
        return b.build_button("Raise budget", "raise", thread.key, "primary")
    return b.build_button("Set budget", "raise", thread.key)


def build_summary(thread: ThreadSnapshot, link: str) -> Panel:
    mode_text = (
        f" At the cap the agent will {thread.budget.on_reach}." if thread.budget.cap_usd is not None else ""
    )
    text = f"<{link}|That thread>: {describe_spend(thread)}.{mode_text}"
    return Panel(text, [b.build_section(text), b.build_actions([build_raise_button(thread)])])


def build_form(thread: ThreadSnapshot, maximum: Decimal | None) -> Panel:
    modes = [
        b.build_option("Pause, and go on when it is raised", "pause"),
        b.build_option("Stop the turn", "stop"),
    ]
    radio = {
        "type": "radio_buttons",
        "options": modes,
        "initial_option": modes[thread.budget.on_reach == "stop"],
    }
    hint = "The thread's total, including what it has spent. " + (
        f"You can set up to {format_usd(maximum)}." if maximum else "Type “off” for no cap."
    )
    blocks = [
        b.build_section(f"{describe_spend(thread)}."),
        b.build_input("amount", "New cap in US dollars", b.build_text_input(), hint=hint),
        b.build_input("mode", "At the cap", radio),
    ]
    return Panel("Budget", blocks, "Thread budget", Form("budget", thread.key, "Save"))


def describe_change(user: str, cap: Decimal | None, on_reach: str) -> Panel:
    if cap is None:
        return Panel(f"<@{user}> removed this thread's cap.")
    return Panel(
        f"<@{user}> set this thread's cap to {format_usd(cap)}. At the cap the agent will {on_reach}."
    )


def describe_saved_cap(cap: Decimal | None) -> Panel:
    return Panel(
        "The thread has no cap now." if cap is None else f"The thread's cap is {format_usd(cap)} now."
    )


def describe_maximum(maximum: Decimal) -> str:
    return f"You can set a cap of up to {format_usd(maximum)}. Ask an admin for more. Nothing changed."


def describe_low_cap(spent: Decimal | None) -> str:
    spent_text = "" if spent is None else f", which is {format_usd(spent)}"
    return f"The cap must be above what the thread has already spent{spent_text}. Nothing changed."


def describe_mode_at_cap(mode: str) -> str:
    return (
        "That thread is at its cap, so what happens there can change only with a higher cap. "
        f"Give an amount too, such as `budget 10 {mode}`. Nothing changed."
    )


def describe_invalid_month(text: str) -> str:
    return f"{b.format_code(text)} is not a month. Type `spend` alone, or as in `spend 2026-12`."


def describe_failed_resume(reason: str) -> Panel:
    return Panel(f"The budget is saved, but the paused turn did not go on. {reason}")


def build_month_blocks(month: MonthlySpend) -> list[Json]:
    period = f"in {month.name}" if month.name else "this month"
    blocks = [
        b.build_section(f"*You* have spent {_format_usage(month.user_spend, month.user_cap)} {period} (UTC).")
    ]
    if month.total is not None:
        blocks.append(
            b.build_section(f"*The workspace* has spent {_format_usage(month.total, month.total_cap)}.")
        )
    user_lines = [f"<@{user}>: {format_usd(usd)}" for user, usd in month.top_users]
    channel_lines = [
        f"{'A direct message' if channel.startswith('D') else f'<#{channel}>'}: {format_usd(usd)}"
        for channel, usd in month.top_channels
    ]
    for title, lines in (("Top people", user_lines), ("Top channels", channel_lines)):
        if lines:
            blocks.append(b.build_section("\n".join([f"*{title}*", *lines])))
    return blocks


def build_month_summary(month: MonthlySpend) -> Panel:
    return Panel(
        f"Spend in {month.name}" if month.name else "Spend this month",
        build_month_blocks(month),
        "Spend",
    )


def _format_usage(spent: Decimal, cap: Decimal | None) -> str:
    return format_usd(spent) if cap is None else f"{format_usd(spent)} of a {format_usd(cap)} cap"
