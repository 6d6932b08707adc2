"""One attempt at one stored request: who made it, and how to reply."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from bot.access.rules import Role
from bot.runtime.ephemeral import ReplyTarget, send_private_reply
from bot.runtime.errors import LeaseLostError
from bot.runtime.installation import Installation
from bot.slack.client import SlackClient
from bot.slack.links import Permalink, parse_permalink
from bot.slack.outbox import Outbox
from bot.views import notices
from bot.views.blocks import Json, Panel
from storage.database import Database
from storage.locked_thread import LockedThread
from storage.records import Request, Thread
from storage.transaction import Transaction

T = TypeVar("T")

# The name, in a submitted form, of the time until which its listener can still show an error in it.
FORM_DEADLINE = "deadline"
# A link in Slack's markup can have a label with spaces.
_WORD = re.compile(r"<[^<>]*>|[^\s<]+")


class RequestRefusedError(Exception):
    """Ends a request with a private `reply`. A `reason` comes from the access rules."""

    def __init__(self, reply: str | Panel, reason: str = "") -> None:
        self.reply = Panel(reply) if isinstance(reply, str) else reply
        self.reason = reason


def refuse_if(reason: str | None) -> None:
    if reason:
        raise RequestRefusedError(notices.describe_refusal(reason), reason)


@dataclass
class RequestContext:
    db: Database
    installation: Installation
    request: Request
    reply_target: ReplyTarget
    role: Role
    # A refusal that the listener shows in the form, which it has kept open.
    form_error: str = ""

    @property
    def user_id(self) -> str:
        return self.role.user_id

    @property
    def slack(self) -> SlackClient:
        return self.installation.slack.get_workspace_client(self.reply_target.team_id)

    @property
    def target(self) -> str:
        return self.installation.resolve_target(self.request.target)

    @property
    def arguments(self) -> str:
        """What was typed after the command's name, without links to messages."""
        return " ".join(word for word in _WORD.findall(self.request.text) if not parse_permalink(word))

    @property
    def links(self) -> set[Permalink]:
        return set(filter(None, map(parse_permalink, _WORD.findall(self.request.text))))

    def require_admin(self) -> None:
        refuse_if(None if self.role.is_admin else "admins_only")

    async def send_reply(self, reply: str | Panel) -> None:
        panel = Panel(reply) if isinstance(reply, str) else reply
        await send_private_reply(self.installation.slack, self.user_id, self.reply_target, panel)

    async def announce_change(
        self, thread: Thread, notice: Panel, private_reply: Panel, **references: str
    ) -> None:
        """Post `notice` in the thread, and send `private_reply` to a user who is not looking at it."""
        is_posted = await self.create_outbox(thread).post_once(self.request.id, notice.message, **references)
        if not is_posted or self.reply_target != ReplyTarget(
            channel=thread.channel_id, thread_ts=thread.root_ts, team_id=self.reply_target.team_id
        ):
            await self.send_reply(private_reply)

    async def was_announced(self, thread: Thread) -> bool:
        """Return whether an earlier process ran this request, even one whose database is lost."""
        return (
            self._predates_start and await self.create_outbox(thread).find_post(self.request.id) is not None
        )

    def lock_for_change(self, tx: Transaction, key: str) -> LockedThread:
        """Lock the thread, and record that an older command must not undo this one."""
        locked = tx.threads.lock_existing(key)
        locked.advance_timestamps(last_command_ts=self.request.ts)
        return locked

    def is_step_done(self, step: str) -> bool:
        return step in self.request.form.get("done", {})

    async def commit_once(self, step: str, change: Callable[[Transaction], T]) -> T:
        """Commit `change` unless an earlier attempt did. Its result must be serializable as JSON."""

        def record_step(tx: Transaction, form: Json) -> Json:
            done = form.get("done", {})
            return {} if step in done else {"done": done | {step: change(tx)}}

        await self._update_form(record_step)
        result: T = self.request.form["done"][step]
        return result

    def get_cursor(self, step: str) -> str:
        """Return how far an earlier attempt got in `step`."""
        return str(self.request.form.get("cursors", {}).get(step, ""))

    async def store_cursor(self, step: str, cursor: str) -> None:
        await self._update_form(lambda _, form: {"cursors": form.get("cursors", {}) | {step: cursor}})

    async def mark_step_done(self, step: str) -> None:
        await self.commit_once(step, lambda _: True)

    def create_outbox(self, thread: Thread) -> Outbox:
        is_recovering = self.request.attempt_count > 1 or self._predates_start
        return self.installation.create_outbox(thread, self._check_attempt, is_recovering=is_recovering)

    @property
    def _predates_start(self) -> bool:
        return float(self.request.ts or self.request.created_at) < self.installation.started_at

    async def _update_form(self, get_changes: Callable[[Transaction, Json], Json]) -> None:
        def update_request(tx: Transaction) -> Request:
            request = tx.requests.lock(self.request.id)
            if not request or request.attempt_count != self.request.attempt_count:
                raise LeaseLostError
            return tx.requests.update(request, form=request.form | get_changes(tx, request.form))

        self.request = await self.db.run(update_request)

    async def _check_attempt(self) -> None:
        if self.db.is_shared:
            stored = await self.db.run(lambda tx: tx.requests.get(self.request.id))
            if not stored or stored.attempt_count != self.request.attempt_count:
                raise LeaseLostError


Handler = Callable[[RequestContext], Awaitable[None]]
