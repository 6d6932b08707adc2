"""Replies that only one user sees."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Self

import structlog
from pydantic import BaseModel

from bot.runtime.installation import Installation
from bot.slack.client import SlackClient, SlackRefusalError
from bot.slack.outbox import NO_PREVIEWS
from bot.views import commands, notices
from bot.views.blocks import Panel
from storage.records import Thread

log = structlog.get_logger()


class ReplyTarget(BaseModel):
    """Where a command, click or form came from: without a `channel`, App Home. It is stored as JSON."""

    channel: str = ""
    thread_ts: str | None = None
    response_url: str | None = None
    view_id: str | None = None
    team_id: str = ""

    @property
    def origin(self) -> str:
        """The conversation, encoded for a modal's `private_metadata`."""
        return f"{self.channel}/{self.thread_ts or ''}"

    @classmethod
    def from_origin(cls, origin: str, view_id: str | None = None) -> Self:
        channel, _, thread_ts = origin.partition("/")
        return cls(channel=channel, thread_ts=thread_ts or None, view_id=view_id)


def build_reply_target(channel_id: str, root_ts: str, message_ts: str) -> ReplyTarget:
    """Omit `thread_ts` for a root message: Slack hides ephemeral messages in a thread without replies."""
    return ReplyTarget(channel=channel_id, thread_ts=None if message_ts == root_ts else root_ts)


async def send_private_reply(slack: SlackClient, user_id: str, target: ReplyTarget, panel: Panel) -> None:
    """A modal may be closed and a response URL exhausted, so each method falls back to the next."""
    for send_reply in _iterate_senders(slack.get_workspace_client(target.team_id), user_id, target, panel):
        with contextlib.suppress(SlackRefusalError):
            await send_reply()
            return
    log.warning("private_answer_refused")


async def send_direct_notice(
    installation: Installation, user_id: str | None, thread: Thread, text: str
) -> None:
    """Send a notice that Slack rejected in `thread` as a direct message."""
    if user_id:
        notice = notices.describe_for_direct_message(installation.build_permalink(thread), text)
        await send_private_reply(
            installation.slack, user_id, ReplyTarget(team_id=thread.team_id), Panel(notice)
        )


def _iterate_senders(
    slack: SlackClient, user_id: str, target: ReplyTarget, panel: Panel
) -> Iterator[Callable[[], Awaitable[object]]]:
    message, url = panel.message, target.response_url
    if target.view_id:
        yield lambda: slack.call(
            "views.update", view_id=target.view_id, view=panel.build_modal(target.origin)
        )
    if panel.form:
        fallback = Panel(commands.FORM_REFUSED).build_modal(target.origin)
        yield lambda: slack.call("views.update", view_id=target.view_id, view=fallback)
        return
    if url:
        yield lambda: slack.send_response(
            url, message | {"response_type": "ephemeral", "replace_original": True}
        )
    if target.channel:
        yield lambda: slack.call(
            "chat.postEphemeral", channel=target.channel, thread_ts=target.thread_ts, user=user_id, **message
        )
    yield lambda: slack.call("chat.postMessage", channel=user_id, **message, **NO_PREVIEWS)
