"""The summary that `doctor` prints of every restriction, including those that are off."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from bot.money import format_usd
from bot.settings import Settings
from bot.views.blocks import format_count


def describe_restrictions(settings: Settings, *, is_org_install: bool) -> Iterator[str]:
    scope = "org" if is_org_install else "workspace"
    yield from _describe_access(settings)
    yield f"Admins: {', '.join([f'the {scope}’s admins and owners', *sorted(settings.bot_admins)])}."
    if is_org_install:
        yield "A workspace’s admins and owners are admins of that workspace’s threads."
    yield from _describe_approvals(settings)
    yield from _describe_caps(settings, scope)
    if settings.bot_retention_days:
        idle_time = format_count(settings.bot_retention_days, "idle day")
        yield f"Retention: a session is deleted after {idle_time}."
    else:
        yield "Retention: sessions are kept until someone deletes them."
    yield f"Listens on: {settings.listen_host}."


def _describe_access(settings: Settings) -> Iterator[str]:
    if settings.bot_channels:
        ids = _join_ids(settings.bot_channels | settings.bot_external_channels)
        yield f"Channels: only {ids}, and direct messages."
    else:
        yield "Channels: every channel that the bot is invited to, and direct messages."
    if settings.bot_external_channels:
        ids = _join_ids(settings.bot_external_channels)
        yield f"Slack Connect channels: only {ids}, external users included."
    else:
        yield "Slack Connect channels: none."
    identity = "each person" if settings.cognipeer_delegation_key else "the API token's owner, for everyone"
    yield f"The agent acts as: {identity}."
    yield f"Guests: {'allowed' if settings.bot_allow_guests else 'refused'}."


def _describe_approvals(settings: Settings) -> Iterator[str]:
    if settings.bot_approvers:
        approvers = f"only {_join_ids(settings.bot_approvers)}"
    else:
        approvers = "the person who asked, or an admin" if settings.bot_self_approval else "admins"
    self_approval = "" if settings.bot_self_approval else " Nobody approves their own request."
    yield f"Who may approve: {approvers}.{self_approval}"
    if settings.bot_approvals_channel:
        yield f"Approval cards are copied to {settings.bot_approvals_channel}."


def _describe_caps(settings: Settings, scope: str) -> Iterator[str]:
    if settings.bot_thread_budget_usd is None:
        yield "Cap per thread: off. A new thread has only the agent's own cap, if the agent has one."
    else:
        yield (
            f"Cap per thread: {format_usd(settings.bot_thread_budget_usd)}. "
            f"Its owner may raise it to {format_usd(settings.bot_max_thread_budget_usd)}, "
            "and admins further."
        )
    yield (
        f"Cap per month: {_format_cap(settings.bot_user_monthly_usd)} per person, "
        f"{_format_cap(settings.bot_workspace_monthly_usd)} for the {scope}."
    )


def _format_cap(amount: Decimal | None) -> str:
    return "none" if amount is None else format_usd(amount)


def _join_ids(ids: Iterable[str]) -> str:
    return ", ".join(sorted(ids))
