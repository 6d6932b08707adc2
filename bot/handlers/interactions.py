"""Listeners for the slash command, the shortcut, buttons and forms."""

import asyncio
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from slack_bolt.async_app import AsyncApp

from bot.command_parser import parse_command
from bot.commands.context import FORM_DEADLINE
from bot.commands.queue import RequestQueue
from bot.console.models import PendingAction
from bot.manifest import SHORTCUT_ID
from bot.runtime.background import BackgroundTasks
from bot.runtime.ephemeral import ReplyTarget, build_reply_target, send_private_reply
from bot.runtime.installation import Installation
from bot.runtime.timing import Timing, poll_with_backoff
from bot.slack.client import Json, SlackError
from bot.slack.incoming import render_mrkdwn
from bot.views import approvals, commands, feedback, questions
from bot.views.blocks import Panel
from storage.database import Database
from storage.states import ActionState

_ANY_ID = re.compile("")
# These reply with a form, so a modal is opened for them at once.
_MODAL_OPERATIONS = {"review", "answer", "raise"}
_FORM_OPERATIONS = {"decide", "answers", "budget", feedback.FORM_OPERATION}
# Slack allows three seconds for the ack.
_OPEN_MODAL_TIMEOUT = 2
# The time for a refusal that just met its deadline to be committed.
_FORM_GRACE_PERIOD = 0.5


@dataclass(frozen=True)
class InteractionListeners:
    """A button's `action_id` and a form's `callback_id` name the operation of the stored request."""

    timing: Timing
    db: Database
    installation: Installation
    background: BackgroundTasks
    queue: RequestQueue
    operations: Collection[str]

    def register(self, app: AsyncApp) -> None:
        @app.command(_ANY_ID)
        async def on_command(ack: Any, body: Json) -> None:
            operation, arguments = parse_command(body.get("text") or "")
            reply_target = ReplyTarget(
                channel=body["channel_id"],
                response_url=body["response_url"],
                team_id=body.get("team_id") or "",
            )
            await self.queue.submit_request(
                body["trigger_id"], operation, body["user_id"], reply_target, text=arguments
            )
            await ack()

        @app.shortcut(SHORTCUT_ID)
        async def on_shortcut(ack: Any, body: Json) -> None:
            channel_id, message = body["channel"]["id"], body["message"]
            root_ts = message.get("thread_ts") or message["ts"]
            if modal := await self._open_modal(body, build_reply_target(channel_id, root_ts, message["ts"])):
                await self._submit_request(
                    body, "status", modal, target=self.installation.build_thread_key(channel_id, root_ts)
                )
            await ack()

        @app.action(_ANY_ID)
        async def on_click(ack: Any, body: Json) -> None:
            await self._store_click(body)
            await ack()

        @app.view(_ANY_ID)
        async def on_submit(ack: Any, body: Json) -> None:
            errors = await self._store_form(body)
            await (ack(response_action="errors", errors=errors) if errors else ack())

    async def _submit_request(
        self, body: Json, operation: str, reply_target: ReplyTarget, **fields: Any
    ) -> None:
        await self.queue.submit_request(
            body["trigger_id"],
            operation,
            body["user"]["id"],
            reply_target.model_copy(update={"team_id": _get_team_id(body)}),
            **fields,
        )

    async def _store_click(self, body: Json) -> None:
        action, container = body["actions"][0], body.get("container") or {}
        operation = action["action_id"].partition(":")[0]
        if operation not in self.operations or "value" not in action:
            return
        origin, is_on_home = _get_click_origin(body), (body.get("view") or {}).get("type") == "home"
        needs_modal = not origin.view_id and (
            operation in _MODAL_OPERATIONS or (is_on_home and operation != "home")
        )
        if feedback.is_thumbs_down(operation, action["value"]):
            # The rating counts even if its form does not open.
            origin = await self._open_modal(body, origin) or origin
        if reply_target := await self._open_modal(body, origin) if needs_modal else origin:
            target, _, text = action["value"].partition(" ")
            form = {} if container.get("is_ephemeral") else {"clicked": container.get("message_ts")}
            await self._submit_request(
                body,
                operation,
                reply_target,
                ts=action.get("action_ts", ""),
                target=target,
                text=text,
                form=form,
            )

    async def _open_modal(self, body: Json, origin: ReplyTarget) -> ReplyTarget | None:
        """A trigger lasts three seconds, so the modal opens empty. The request checks access and fills it."""
        slack = self.installation.slack.get_workspace_client(_get_team_id(body))
        view = commands.LOADING.build_modal(origin.origin)
        try:
            async with asyncio.timeout(_OPEN_MODAL_TIMEOUT):
                opened = await slack.call_best_effort("views.open", trigger_id=body["trigger_id"], view=view)
        except (SlackError, TimeoutError):
            self.background.start(
                send_private_reply(slack, body["user"]["id"], origin, Panel(commands.FORM_DID_NOT_OPEN))
            )
            return None
        return ReplyTarget.from_origin(origin.origin, opened["view"]["id"])

    async def _store_form(self, body: Json) -> dict[str, str]:
        """Return the errors to show in the form, by field."""
        view, deadline = body["view"], time.time() + self.timing.form_timeout
        operation, (origin, _, value) = view["callback_id"], view["private_metadata"].partition(" ")
        target, _, text = value.partition(" ")
        form: Json = {
            name: _parse_input(next(iter(inputs.values())))
            for name, inputs in view["state"]["values"].items()
        }
        errors = await self._validate_form(operation, target, form)
        if errors or operation not in _FORM_OPERATIONS:
            return errors
        if operation == "budget":
            text = " ".join([form.get("amount") or "", *(form.get("mode") or [])])
        await self._submit_request(
            body,
            operation,
            ReplyTarget.from_origin(origin),
            target=target,
            text=text,
            form=form | {FORM_DEADLINE: deadline},
        )
        error = await self._wait_for_form_error(body["trigger_id"], deadline)
        # Slack shows an error only under a field, and as plain text.
        return {next(iter(form)): re.sub("[`*]", "", render_mrkdwn(error))} if error else {}

    async def _validate_form(self, operation: str, target: str, form: Json) -> dict[str, str]:
        if operation == "decide":
            return approvals.parse_review_form(form)[1]
        action = (
            await self.db.run_with_priority(lambda tx: tx.actions.get(target))
            if operation == "answers"
            else None
        )
        if action and action.state is ActionState.OPEN:
            return questions.parse_form(PendingAction.model_validate(action.details), form)[1]
        return {}

    async def _wait_for_form_error(self, request_id: str, deadline: float) -> str:
        """Delay the ack, which closes the form, until the request is accepted or refused."""
        async for _ in poll_with_backoff(0.005, 0.05, waits_first=True):
            request = await self.db.run_with_priority(lambda tx: tx.requests.get(request_id))
            if request and request.due_at is None:
                return request.text
            if time.time() > deadline + _FORM_GRACE_PERIOD or (request and "done" in request.form):
                break
        return ""


def _get_click_origin(body: Json) -> ReplyTarget:
    if view := body.get("view"):
        if view["type"] == "home":
            return ReplyTarget()
        return ReplyTarget.from_origin(view["private_metadata"].partition(" ")[0], view["id"])
    channel_id = body["channel"]["id"]
    if body["container"].get("is_ephemeral"):
        return ReplyTarget(channel=channel_id, response_url=body["response_url"])
    return ReplyTarget(channel=channel_id, thread_ts=body["message"].get("thread_ts"))


def _parse_input(state: Json) -> str | list[str] | None:
    """Return the text of a text input, or the values of the selected options."""
    if "value" in state:
        return str(state["value"] or "")
    selected = state.get("selected_options") or [state.get("selected_option")]
    return [option["value"] for option in selected if option]


def _get_team_id(body: Json) -> str:
    """With an organization-wide install, `team` can be null."""
    return (body.get("team") or {}).get("id") or body["user"].get("team_id") or ""
