"""Work that the bot stores for itself as a request, so that it survives a crash."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from bot.access.roles import AccessControl
from bot.actions.notifications import NOTIFICATION_OPERATION, REMINDER, ApproverNotifier
from bot.commands.context import Handler, RequestContext
from bot.deletion.audit_retention import REDACTION_OPERATION, AuditRetention
from bot.deletion.offboarding import ERASURE_OPERATION, Offboarding
from bot.deletion.reset import ResetService
from bot.deletion.workspaces import WorkspaceTracker
from bot.intake.backfill import Backfiller
from bot.intake.triggers import REPORT_OPERATION, SkipReporter
from bot.runtime.ephemeral import ReplyTarget, send_direct_notice, send_private_reply
from bot.runtime.errors import RetryLaterError
from bot.runtime.installation import Installation
from bot.slack.client import SlackReadError, SlackRefusalError
from bot.turns.cancellation import TurnCanceller
from bot.views import approvals, notices
from bot.views.blocks import Panel
from storage.database import Database
from storage.records import Message
from storage.repositories.threads import parse_channel_id

log = structlog.get_logger()


@dataclass(frozen=True)
class InternalRequests:
    db: Database
    installation: Installation
    access: AccessControl
    canceller: TurnCanceller
    backfiller: Backfiller
    resets: ResetService
    offboarding: Offboarding
    audit_retention: AuditRetention
    notifier: ApproverNotifier
    skip_reporter: SkipReporter
    workspaces: WorkspaceTracker

    def get_handlers(self) -> dict[str, Handler]:
        return {
            "refuse": self._send_refusal,
            "interrupt": lambda context: self.canceller.cancel_stopped_turn(context.target),
            "catch_up": self._backfill_messages,
            "notify": self._post_notice,
            "add_receipt": self._add_receipt,
            "remove_receipt": lambda context: self._set_reaction(context, "reactions.remove"),
            "tell_admins": self._notify_admins,
            "run_reset": self._run_reset,
            NOTIFICATION_OPERATION: self._notify_approvers,
            REPORT_OPERATION: lambda context: self.skip_reporter.report_skipped_alerts(context.request),
            "notify_owner": self._notify_trigger_owner,
            "sync_workspaces": lambda _: self.workspaces.sync_workspaces(),
            "revoke_access": lambda context: self.offboarding.revoke_access(context.request),
            ERASURE_OPERATION: lambda context: self.offboarding.erase_user(context.request),
            REDACTION_OPERATION: lambda context: self.audit_retention.redact_cards(context.request),
        }

    async def _send_refusal(self, context: RequestContext) -> None:
        if not (await self.installation.directory.get_user(context.target)).is_bot:
            notice = Panel(notices.describe_refusal(context.request.text))
            await send_private_reply(self.installation.slack, context.target, context.reply_target, notice)

    async def _backfill_messages(self, context: RequestContext) -> None:
        request = context.request
        if context.target:
            await self.backfiller.backfill_thread(context.target, request.text, is_reread=not request.ts)
            return
        if (await self.db.run(lambda tx: tx.backfills.list_for_workspace()))[0].id != request.id:
            raise RetryLaterError("Another backfill is in progress.")
        # A request can be extended until its first step is recorded.
        await context.mark_step_done("started")
        since_ts, throttle = context.request.text, self.backfiller.create_throttle()
        conversations = await self.backfiller.list_conversations(since_ts)
        log.info("catching_up", conversations=len(conversations))
        for conversation in conversations:
            if not context.is_step_done(conversation.id):
                after_ts = context.get_cursor(conversation.id)
                async for root_ts in self.backfiller.backfill_conversation(
                    conversation, since_ts, after_ts, throttle
                ):
                    await context.store_cursor(conversation.id, root_ts)
                await context.mark_step_done(conversation.id)

    async def _post_notice(self, context: RequestContext) -> None:
        text, form = context.request.text, context.request.form
        thread = await self.db.run(lambda tx: tx.threads.get_record(context.target))
        assert thread
        with contextlib.suppress(SlackReadError):
            if await context.create_outbox(thread).post_once(
                form["key"], Panel(text).message, **form["references"]
            ):
                return
        await send_direct_notice(self.installation, form["recipient"], thread, text)

    async def _add_receipt(self, context: RequestContext) -> None:
        """Add a reaction to a queued message, and send its author the request's `text`, if any."""
        request = context.request

        async def find_queued_message() -> Message | None:
            message = await self.db.run(lambda tx: tx.messages.get(context.target, request.ts))
            return message if message and message.has_receipt else None

        if message := await find_queued_message():
            await self._set_reaction(context, "reactions.add")
            if request.text and not context.is_step_done("notified"):
                await send_private_reply(
                    self.installation.slack, message.author_id, context.reply_target, Panel(request.text)
                )
                await context.mark_step_done("notified")
        # The request that removes the reaction may have run first.
        if (message or request.attempt_count > 1) and not await find_queued_message():
            await self._set_reaction(context, "reactions.remove")

    async def _set_reaction(self, context: RequestContext, method: str) -> None:
        with contextlib.suppress(SlackRefusalError):
            await context.slack.call(
                method, channel=parse_channel_id(context.target), timestamp=context.request.ts, name="eyes"
            )

    async def _notify_admins(self, context: RequestContext) -> None:
        await _send_once_each(
            context, dict.fromkeys(await self.access.list_admins(), Panel(context.request.text))
        )

    async def _notify_trigger_owner(self, context: RequestContext) -> None:
        if thread := await self.db.run(lambda tx: tx.threads.get_record(context.target)):
            notice = notices.describe_trigger_failure(
                self.installation.build_permalink(thread), context.request.text
            )
            await _send_once_each(context, {context.request.form["recipient"]: Panel(notice)})

    async def _notify_approvers(self, context: RequestContext) -> None:
        action = await self.db.run(lambda tx: tx.actions.get(context.target))
        if action and (thread := await self.db.run(lambda tx: tx.threads.get_record(action.thread_key))):
            links, is_reminder = (
                await self.notifier.list_recipients(action, thread),
                context.request.text == REMINDER,
            )
            await _send_once_each(
                context,
                {
                    each: approvals.build_notification(action, link, is_reminder=is_reminder)
                    for each, link in links.items()
                },
            )

    async def _run_reset(self, context: RequestContext) -> None:
        """Run a reset that was confirmed on the command line."""
        reset = await self.db.run(lambda tx: tx.resets.get(context.target))
        assert reset
        async for _ in self.resets.run_reset(reset, is_resumed=context.request.attempt_count > 1):
            pass


async def _send_once_each(context: RequestContext, messages: Mapping[str, Panel]) -> None:
    """Send each user their direct message, unless an earlier attempt did."""
    for user_id, message in sorted(messages.items()):
        if not context.is_step_done(user_id):
            await send_private_reply(context.installation.slack, user_id, ReplyTarget(), message)
            await context.mark_step_done(user_id)
