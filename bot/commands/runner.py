"""Runs a stored request: checks access, calls its handler, and retries it during an outage."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from bot.access.roles import AccessControl
from bot.access.rules import Role, check_channel_access, check_user_access
from bot.access.workspaces import select_workspace
from bot.commands.context import FORM_DEADLINE, Handler, RequestContext, RequestRefusedError, refuse_if
from bot.fairness import current_user_id
from bot.runtime.ephemeral import ReplyTarget
from bot.runtime.errors import LeaseLostError, RetryLaterError, has_timed_out, is_transient_error
from bot.runtime.installation import Installation
from bot.runtime.timing import Timing
from bot.settings import Settings
from bot.slack.client import SlackError
from bot.views import commands, notices
from bot.views.threads import build_refused_home
from storage.database import Database
from storage.errors import StorageUnavailableError
from storage.records import Thread
from storage.transaction import Transaction

log = structlog.get_logger()

_MAX_COMMAND_LENGTH = 2_000
_HOME_OPERATIONS = {"home", "refresh_home"}
# The user only opened a tab, and expects no reply.
_UNREQUESTED_OPERATIONS = _HOME_OPERATIONS | {"prompts"}
# These change nothing, so a cached role is enough.
_READ_ONLY_OPERATIONS = _UNREQUESTED_OPERATIONS | {"agents", "help", "unknown", "cancel", "list", "spend"}
_AUDITED_REASONS = {"admins_only", "owner_only"}


@dataclass(frozen=True)
class RequestRunner:
    """Both mappings are by operation. Only a request without a user reaches `internal_handlers`."""

    settings: Settings
    timing: Timing
    db: Database
    installation: Installation
    access: AccessControl
    user_handlers: Mapping[str, Handler]
    internal_handlers: Mapping[str, Handler]

    async def run_request(self, request_id: str) -> None:
        if not (request := await self.db.run(lambda tx: tx.requests.start_attempt(request_id))):
            return
        reply_target, role = (
            ReplyTarget.model_validate(request.reply_target),
            Role(request.user_id or "", is_active=False),
        )
        current_user_id.set(role.user_id)
        context = RequestContext(self.db, self.installation, request, reply_target, role)
        with structlog.contextvars.bound_contextvars(operation=request.operation, user=request.user_id):
            try:
                await (
                    self._run_user_request if request.user_id else self.internal_handlers[request.operation]
                )(context)
            except LeaseLostError:
                return
            except StorageUnavailableError:
                raise
            except Exception as error:
                if await self._schedule_retry(context, error):
                    return
        await self.db.run(lambda tx: tx.requests.finish(request_id, context.form_error))
        # Only a request from App Home has no channel.
        if request.user_id and not reply_target.channel and request.operation not in _HOME_OPERATIONS:
            await self.db.run(lambda tx: tx.requests.queue_home_refreshes([request.user_id]))

    async def _run_user_request(self, context: RequestContext) -> None:
        try:
            await self._check_access(context)
            await self.user_handlers[context.request.operation](context)
        except RequestRefusedError as refusal:
            if (
                refusal.reason != "inactive"
                or not (await self.installation.directory.get_user(context.user_id)).is_bot
            ):
                await self._report_refusal(context, refusal)

    async def _check_access(self, context: RequestContext) -> None:
        """Apply the same rules as for messages."""
        settings, request, channel_id = self.settings, context.request, context.reply_target.channel
        context.role = await self.access.fetch_role(
            context.user_id,
            await self._find_team_id(context),
            fresh=request.operation not in _READ_ONLY_OPERATIONS,
        )
        if channel_id:
            channel = await self.installation.directory.get_channel(channel_id)
            is_exempt = channel.is_dm or channel_id in (
                settings.bot_approvals_channel,
                *self.access.policies.current.copy_channel_ids,
            )
            refuse_if(
                check_channel_access(settings, channel_id, is_dm=is_exempt, is_external=channel.is_external)
            )
        refuse_if(check_user_access(settings, context.role, channel_id))
        if len(request.text) > _MAX_COMMAND_LENGTH:
            raise RequestRefusedError(commands.TOO_LONG)

    async def _find_team_id(self, context: RequestContext) -> str:
        """Some requests name no workspace, such as those that the bot makes for a user."""
        installation, target = self.installation, context.reply_target
        if target.team_id or not installation.identity.is_org_install:
            return target.team_id or installation.identity.team_id
        if target.channel:
            return await select_workspace(installation, target.channel, context.user_id, "")
        return (await installation.directory.get_user(context.user_id)).team_id

    async def _report_refusal(self, context: RequestContext, refusal: RequestRefusedError) -> None:
        request, text = context.request, refusal.reply.text

        def audit_refusal(tx: Transaction) -> Thread | None:
            """Audit a refused decision or privileged command, and return the request's thread."""
            action = tx.actions.get(context.target)
            if action and refusal.reason:
                tx.audit.add_for_action(action, "refused", context.user_id, request.id, refusal.reason)
            elif refusal.reason in _AUDITED_REASONS:
                summary = f"command {request.operation}"
                tx.audit.add("refused", context.user_id, request.id, reason=refusal.reason, summary=summary)
            return tx.threads.get_record(action.thread_key if action else context.target)

        thread = await self.db.run(audit_refusal)
        if request.operation in _HOME_OPERATIONS:
            await context.slack.call("views.publish", user_id=context.user_id, view=build_refused_home(text))
        elif time.time() < request.form.get(FORM_DEADLINE, 0):
            context.form_error = text
        elif FORM_DEADLINE in request.form and thread:
            await context.send_reply(
                notices.describe_late_form_error(self.installation.build_permalink(thread), text)
            )
        elif request.operation not in _UNREQUESTED_OPERATIONS:
            await context.send_reply(refusal.reply)

    async def _schedule_retry(self, context: RequestContext, error: Exception) -> bool:
        """Return False if the request has failed permanently."""
        request, timing = context.request, self.timing
        is_transient = isinstance(error, RetryLaterError) or is_transient_error(error)
        # A backfill can itself take longer than the timeout of a refused read.
        failure_duration = min(time.time() - request.created_at, request.attempt_count * timing.max_backoff)
        if will_retry := is_transient and not has_timed_out(timing, error, failure_duration):
            log.warning("delayed", error=error)
            delay = getattr(error, "retry_after", None) or timing.get_backoff(request.attempt_count)
            await self.db.run(lambda tx: tx.requests.postpone_request(request.id, time.time() + delay))
        else:
            log.error("request_failed", exc_info=error)
        if (
            request.user_id
            and request.operation not in _UNREQUESTED_OPERATIONS
            and (request.attempt_count == 1 or not will_retry)
        ):
            with contextlib.suppress(SlackError):
                await context.send_reply(notices.REQUEST_DELAYED if will_retry else notices.REQUEST_FAILED)
        return will_retry
