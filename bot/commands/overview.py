"""The commands that only show information, and App Home."""

import asyncio
from dataclasses import dataclass, replace
from typing import NamedTuple

from bot.access.approvers import ApproverDirectory, Call
from bot.access.roles import AccessControl
from bot.access.rules import Role, check_command_access
from bot.actions.notifications import ApproverNotifier
from bot.actions.resolution import APPROVAL, QUESTION
from bot.command_parser import find_similar_command
from bot.commands.context import Handler, RequestContext, RequestRefusedError
from bot.commands.thread_lookup import ThreadLookup
from bot.policy.quorum import Quorum
from bot.runtime.installation import Installation
from bot.runtime.permalinks import read_trace
from bot.settings import Settings
from bot.views import budgets, commands, explanations
from bot.views import threads as views
from bot.views.blocks import format_time
from bot.words import normalize_word, parse_month
from storage.database import Database
from storage.records import Action, Message, Thread
from storage.repositories.ledger import get_current_month
from storage.transaction import Transaction

_MAX_LISTED = 10
_MAX_PENDING_ITEMS = 20


class _PendingItem(NamedTuple):
    since: float
    thread_key: str
    subject: Action | Message | None  # None for a thread at its cap.


@dataclass(frozen=True)
class OverviewCommands:
    settings: Settings
    db: Database
    installation: Installation
    access: AccessControl
    approvers: ApproverDirectory
    notifier: ApproverNotifier
    lookup: ThreadLookup

    def get_handlers(self) -> dict[str, Handler]:
        return {
            "help": lambda context: context.send_reply(
                commands.build_help(self.settings.bot_command, context.role.is_admin)
            ),
            "cancel": lambda context: context.send_reply(commands.CANCELLED),
            "unknown": self._suggest_command,
            "status": self._show_status,
            "why": self._explain_message,
            "list": self._list_threads,
            "spend": self._show_spend,
            "home": self._publish_home,
            "refresh_home": self._publish_home,
        }

    async def _suggest_command(self, context: RequestContext) -> None:
        name = context.request.text
        await context.send_reply(
            commands.describe_unknown_command(name, find_similar_command(name), self.settings.bot_command)
        )

    async def _show_status(self, context: RequestContext) -> None:
        stored = await self.lookup.resolve_thread(context, "status")
        role = context.role
        current, [summary] = await asyncio.gather(
            self.lookup.fetch_current_spend(stored), self.lookup.summarize_threads(role, [stored], fresh=True)
        )
        allowed = {
            each
            for each in ("budget", "mute", "delete")
            if not check_command_access(role, each, stored.thread)
        }
        await context.send_reply(
            views.build_status(
                replace(summary, snapshot=current or stored), current is not None, allowed, role.user_id
            )
        )

    async def _explain_message(self, context: RequestContext) -> None:
        if len(links := context.links) != 1:
            raise RequestRefusedError(commands.MULTIPLE_LINKS if links else explanations.LINK_REQUIRED)
        link = links.pop()
        trace, thread = await self.db.run(lambda tx: read_trace(tx, link))
        # Others get the same reply as for an unknown message, so that they learn nothing about it.
        role = (
            await self.access.fetch_role_for_thread(context.role, thread.thread) if thread else context.role
        )
        is_admin = role.is_admin if thread else role.is_global_admin
        if trace and (is_admin or trace.author_id == context.user_id):
            lines = explanations.describe_trace(trace, thread, format_time)
        else:
            lines = explanations.describe_unknown_message(is_restricted=not context.role.is_global_admin)
        await context.send_reply("\n".join(lines))

    async def _list_threads(self, context: RequestContext) -> None:
        await context.send_reply(
            views.build_list(*await self.lookup.list_owned_threads(context.role, _MAX_LISTED))
        )

    async def _show_spend(self, context: RequestContext) -> None:
        month = _parse_month(context.request.text)
        await context.send_reply(
            budgets.build_month_summary(
                await self.db.run(lambda tx: self._read_spend(tx, context.role, month))
            )
        )

    async def _publish_home(self, context: RequestContext) -> None:
        role = context.role
        owned, owned_count = await self.lookup.list_owned_threads(role, _MAX_LISTED)
        capped, held = await self.db.run(
            lambda tx: (tx.threads.list_at_cap(role.user_id), tx.messages.list_held(role.user_id))
        )
        pending = [
            *(
                _PendingItem(action.created_at, action.thread_key, action)
                for action in await self._list_actions(role)
            ),
            *(_PendingItem(thread.last_active_at, thread.thread_key, None) for thread in capped),
            *(_PendingItem(float(message.ts), message.thread_key, message) for message in held),
        ]
        oldest = sorted(pending, key=lambda item: item.since)[:_MAX_PENDING_ITEMS]
        keys = {item.thread_key for item in oldest}
        threads = await self.db.run(lambda tx: list(filter(None, map(tx.threads.get, keys))))
        summaries = {each.snapshot.key: each for each in await self.lookup.summarize_threads(role, threads)}
        items = [
            (item.subject, summaries[item.thread_key]) for item in oldest if item.thread_key in summaries
        ]
        spend = await self.db.run(lambda tx: self._read_spend(tx, role, get_current_month()))
        progress = {
            each.id: await self.notifier.describe_progress(each)
            for each, _ in items
            if isinstance(each, Action)
        }
        view = views.build_home(
            items, len(pending), owned, owned_count, spend, self.settings.bot_command, progress
        )
        await context.slack.call("views.publish", user_id=role.user_id, view=view)

    async def _list_actions(self, role: Role) -> list[Action]:
        may_decide_for_others = role.is_approver or role.is_admin or self.access.policies.current.approvals
        actions = []
        visibility: dict[tuple[str, ...], bool] = {}
        for action, thread in await self.db.run(
            lambda tx: tx.actions.list_open(None if may_decide_for_others else role.user_id)
        ):
            channel_ids = (thread.channel_id, *self.installation.resolve_copies(action))
            if await self._is_waiting_for(role, action, thread):
                if channel_ids not in visibility:
                    visibility[channel_ids] = await self.access.can_see_card(
                        role, thread, channel_ids[1:], fresh=False
                    )
                if visibility[channel_ids]:
                    actions.append(action)
        return actions

    async def _is_waiting_for(self, role: Role, action: Action, thread: Thread) -> bool:
        """An admin may decide much, but is shown only what its requester cannot decide alone."""
        kind, is_own = action.details.get("kind"), action.requester_id == role.user_id
        if kind != APPROVAL:
            return kind == QUESTION and is_own
        needs_others = action.quorum or not action.requester_id or not self.settings.bot_self_approval
        if not (is_own or role.is_approver or needs_others):
            return False
        quorum, role = (
            Quorum(**action.quorum),
            await self.access.fetch_role_for_thread(role, thread, fresh=False),
        )
        rights = await self.approvers.fetch_rights(
            role, Call(thread, action.requester_id, quorum), fresh=False
        )
        return not rights.approval_refusal and role.user_id not in quorum.approver_ids

    def _read_spend(self, tx: Transaction, role: Role, month: str) -> budgets.MonthlySpend:
        # Only the current month's caps are known.
        settings, is_current = self.settings, month == get_current_month()
        user_cap = settings.bot_user_monthly_usd if is_current else None
        spend = budgets.MonthlySpend(
            None if is_current else month, tx.ledger.get_total(month, user_id=role.user_id), user_cap
        )
        if not role.is_admin:
            return spend
        filters = {} if role.is_global_admin else {"team_id": role.team_id}
        return replace(
            spend,
            total=tx.ledger.get_total(month, **filters),
            total_cap=settings.bot_workspace_monthly_usd if is_current and not filters else None,
            top_users=tx.ledger.list_largest("user_id", _MAX_LISTED, month, **filters),
            top_channels=tx.ledger.list_largest("channel_id", _MAX_LISTED, month, **filters),
        )


def _parse_month(text: str) -> str:
    if not normalize_word(text):
        return get_current_month()
    if not (month := parse_month(text)):
        raise RequestRefusedError(budgets.describe_invalid_month(text))
    return month
