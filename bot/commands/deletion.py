"""Deletes a thread's session, or runs an admin reset. Both ask for confirmation first."""

import time
from dataclasses import dataclass, replace

from bot.access.roles import AccessControl
from bot.commands.context import Handler, RequestContext, RequestRefusedError, refuse_if
from bot.commands.thread_lookup import ThreadLookup
from bot.deletion.reset import ResetService, confirm_reset, parse_team_id
from bot.deletion.session_deletion import DELETION_KEY_PREFIX, DeletionRequest, SessionDeleter
from bot.settings import Settings
from bot.slack.outbox import Outbox, get_payload
from bot.views import commands
from bot.views import deletion as views
from storage.database import Database
from storage.states import ResetItemState

_MAX_LISTED_FAILURES = 20
# A response URL takes five messages: the start, these, and the result.
_MAX_PROGRESS_REPORTS = 3
_MIN_REPORT_INTERVAL = 3


@dataclass(frozen=True)
class DeletionCommands:
    settings: Settings
    db: Database
    deleter: SessionDeleter
    resets: ResetService
    lookup: ThreadLookup
    access: AccessControl

    def get_handlers(self) -> dict[str, Handler]:
        return {
            "delete": self._preview_deletion,
            "erase": self._delete_session,
            "reset": self._preview_reset,
            "confirm_reset": self._run_reset,
        }

    async def _preview_deletion(self, context: RequestContext) -> None:
        thread = await self.lookup.resolve_thread(context, "delete")
        if not thread.session_id:
            raise RequestRefusedError(commands.NO_SESSION)
        [summary] = await self.lookup.summarize_threads(context.role, [thread], fresh=True)
        await context.send_reply(views.build_confirmation(summary))

    async def _delete_session(self, context: RequestContext) -> None:
        """The button names the session, so that an old one cannot delete the thread's next session."""
        key, (session_id, _, option) = context.target, context.request.text.partition(" ")
        if not context.is_step_done("allowed"):
            if (await self.lookup.resolve_thread(context, "delete")).session_id != session_id:
                raise RequestRefusedError(views.ALREADY_DELETED)
            await context.mark_step_done("allowed")
        request = DeletionRequest(
            "command", context.user_id, should_notify=True, cutoff_ts=context.request.ts
        )
        if error_code := (await self.deleter.request_deletion(key, session_id, request)).error_code:
            raise RequestRefusedError(views.describe_failure(error_code))
        thread, copies = await self.db.run(
            lambda tx: (tx.threads.get_record(key), tx.actions.list_erasable_copies(key))
        )
        assert thread
        copies = [(context.installation.resolve_channel_id(channel_id), ts) for channel_id, ts in copies]
        kept_count = (
            await _delete_posts(context.create_outbox(thread), session_id, copies) if option == "posts" else 0
        )
        await context.send_reply(
            views.build_receipt(
                context.installation.build_permalink(thread),
                option == "posts",
                kept_count,
                bool(copies),
                self.settings.bot_audit_retention_days,
            )
        )

    async def _preview_reset(self, context: RequestContext) -> None:
        context.require_admin()
        if not (scope := await self.resets.parse_scope(context.request.text)):
            raise RequestRefusedError(views.SCOPE_REQUIRED)
        if not context.role.is_global_admin:
            scope = replace(scope, team_id=context.role.team_id, label=f"{scope.label} in this workspace")
        if not (sessions := await self.resets.find_sessions(scope)):
            raise RequestRefusedError(views.NOTHING_TO_RESET)
        reset_id = await self.resets.store_preview(scope, sessions, context.user_id)
        unknown_count = sum(key is None for key in sessions.values())
        await context.send_reply(
            views.build_reset_confirmation(
                reset_id, scope.label, len(sessions) - unknown_count, unknown_count
            )
        )

    async def _run_reset(self, context: RequestContext) -> None:
        request = context.request
        preview = await self.db.run(lambda tx: tx.resets.get(request.target))
        # In an org, a click can name another workspace than the command did.
        team_id = parse_team_id(preview) if preview else context.role.team_id
        if team_id and team_id != context.role.team_id:
            context.role = await self.access.fetch_role(context.user_id, team_id, fresh=True)
        is_allowed = context.role.is_admin if team_id else context.role.is_global_admin
        refuse_if(None if is_allowed else "admins_only")
        reset = await self.db.run(
            lambda tx: confirm_reset(tx, request.target, context.user_id, request.id, request.created_at)
        )
        if not reset or reset.confirmed_by != request.id:
            raise RequestRefusedError(
                views.ALREADY_CONFIRMED if reset and reset.confirmed_by else views.PREVIEW_EXPIRED
            )
        counts = await self.db.run(lambda tx: tx.resets.count_items(reset.id))
        await context.send_reply(views.describe_reset_progress(counts))
        report_count, reported_at = 0, time.monotonic()
        async for counts in self.resets.run_reset(reset, is_resumed=request.attempt_count > 1):
            has_advanced = counts[ResetItemState.PENDING] < counts.total() * (1 - (report_count + 1) / 4)
            if (
                has_advanced
                and report_count < _MAX_PROGRESS_REPORTS
                and time.monotonic() - reported_at > _MIN_REPORT_INTERVAL
            ):
                report_count, reported_at = report_count + 1, time.monotonic()
                await context.send_reply(views.describe_reset_progress(counts))
        failures = await self.db.run(
            lambda tx: tx.resets.list_items(reset.id, ResetItemState.FAILED, _MAX_LISTED_FAILURES)
        )
        await context.send_reply(views.build_reset_report(counts, failures))


async def _delete_posts(outbox: Outbox, session_id: str, copies: list[tuple[str, str]]) -> int:
    """Delete the bot's posts up to the deletion notice. Return how many Slack would not delete."""
    kept_count = 0
    for message in await outbox.list_own_messages():
        if get_payload(message).get("key") == DELETION_KEY_PREFIX + session_id:
            break
        kept_count += not await outbox.delete_message(message["ts"])
    for channel_id, ts in copies:
        kept_count += not await outbox.delete_message(ts, channel_id)
    return kept_count
