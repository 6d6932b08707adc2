"""The admin reset. It deletes only what it previewed, and only this bot's sessions."""

import asyncio
import re
import secrets
from collections import Counter
from collections.abc import AsyncGenerator, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from bot.console.models import Session
from bot.deletion.session_deletion import DeletionRequest, DeletionResult, SessionDeleter
from bot.runtime.installation import Installation
from bot.runtime.permalinks import resolve_thread_key
from bot.sessions.lifecycle import SessionLifecycle
from bot.slack.links import parse_permalink
from bot.views.blocks import format_count
from bot.words import WORD_PADDING
from storage.database import Database
from storage.records import Reset, ResetItem
from storage.states import ResetItemState
from storage.transaction import Transaction

_PREVIEW_LIFETIME = 1800
_BATCH_SIZE = 100
_LOOKUP_PAGE_SIZE = 500
_ID = re.compile(r"<?[#@]?(?P<id>[CGDUW][A-Z0-9]+)(?:\|[^<>]*)?>?")
# By the scope's kind, which is stored.
_THREAD_FIELDS = {"key": "thread_key", "channel": "channel_id", "starter": "owner_id"}


@dataclass(frozen=True)
class Scope:
    kind: Literal["all", "key", "channel", "starter"]
    value: str
    label: str
    team_id: str | None = None  # Set for an admin of only this workspace.


def parse_team_id(reset: Reset) -> str | None:
    """Return the `Scope.team_id` that `store_preview` stored. A thread key can also start with T."""
    last_part = reset.scope.rpartition(" ")[2]
    return last_part if last_part.startswith("T") and ":" not in last_part else None


def confirm_reset(tx: Transaction, reset_id: str, user_id: str, request_id: str, at: float) -> Reset | None:
    """Return the stored reset. Its `confirmed_by` is `request_id` only if that request is to run it."""
    reset = tx.resets.confirm(reset_id, user_id, request_id, at - _PREVIEW_LIFETIME)
    if reset and reset.confirmed_by == request_id:
        summary = f"{reset.scope}: {format_count(tx.resets.count_items(reset_id).total(), 'session')}"
        tx.audit.add("reset", user_id, f"reset {reset_id}", summary=summary)
    return reset


@dataclass(frozen=True)
class ResetService:
    db: Database
    installation: Installation
    sessions: SessionLifecycle
    deleter: SessionDeleter

    async def parse_scope(self, text: str) -> Scope | None:
        text = text.strip(WORD_PADDING)
        if text.casefold() == "all":
            return Scope("all", "", "everything")
        if found := _ID.fullmatch(text):
            slack_id = found["id"]
            if slack_id.startswith(("U", "W")):
                return Scope("starter", slack_id, f"the threads that <@{slack_id}> started")
            return Scope("channel", slack_id, f"the threads in <#{slack_id}>")
        link = parse_permalink(text) if text.count("://") <= 1 else None
        return (
            Scope("key", await resolve_thread_key(self.installation, self.db, link), "that thread")
            if link
            else None
        )

    async def find_sessions(self, scope: Scope) -> dict[str, str | None]:
        """Return the thread key of each session in `scope`, or None for one that only the Console has."""
        fields = {} if scope.kind == "all" else {_THREAD_FIELDS[scope.kind]: scope.value}
        fields |= {} if scope.team_id is None else {"team_id": scope.team_id}
        keys = await self.db.run(lambda tx: tx.threads.find_sessions(**fields))
        other_ids = [
            each.id
            async for each in self.sessions.list_own_sessions()
            if each.id not in keys and self._is_in_scope(each, scope)
        ]
        stored_keys: dict[str, str] = {}
        for start in range(0, len(other_ids), _LOOKUP_PAGE_SIZE):
            stored_keys |= await self._get_thread_keys(other_ids[start : start + _LOOKUP_PAGE_SIZE])
        if scope.team_id is None:
            keys |= stored_keys
        # A thread that has moved to another workspace still has its first one in the session's metadata.
        return {**keys, **dict.fromkeys(each for each in other_ids if each not in stored_keys)}

    async def store_preview(self, scope: Scope, sessions: dict[str, str | None], user_id: str) -> str:
        """Return the reset's id."""
        reset = Reset(
            id=secrets.token_hex(12),
            scope=" ".join(filter(None, (scope.kind, scope.value, scope.team_id))),
            user_id=user_id,
        )
        await self.db.run(lambda tx: tx.resets.add(reset, sessions))
        return reset.id

    async def run_reset(
        self, reset: Reset, *, is_resumed: bool, reason: str = "reset"
    ) -> AsyncGenerator[Counter[ResetItemState]]:
        """Yield the number of items in each state after each batch.

        If `is_resumed`, an earlier attempt may have deleted part of the first batch without recording it.
        """
        request = DeletionRequest(reason, reset.user_id, should_notify=reset.scope.startswith("key"))

        def record_results(
            items: Sequence[ResetItem], results: Sequence[DeletionResult], tx: Transaction
        ) -> Counter[ResetItemState]:
            for item, (state, error_code) in zip(items, results, strict=True):
                is_own_deletion = is_resumed and state is ResetItemState.ALREADY_DELETED
                tx.resets.finish_item(item, ResetItemState.DELETED if is_own_deletion else state, error_code)
            return tx.resets.count_items(reset.id)

        while items := await self.db.run(
            lambda tx: tx.resets.list_items(reset.id, ResetItemState.PENDING, _BATCH_SIZE)
        ):
            results = await asyncio.gather(*(self._delete_item(item, request) for item in items))
            yield await self.db.run(partial(record_results, items, results))
            is_resumed = False

    def _is_in_scope(self, session: Session, scope: Scope) -> bool:
        values = {
            "all": "",
            "key": self.sessions.get_thread_key(session),
            "channel": self.installation.resolve_channel_id(session.metadata["channel_id"]),
            "starter": session.metadata.get("user_id"),
        }
        return values[scope.kind] == scope.value and scope.team_id in (None, session.metadata.get("team_id"))

    async def _delete_item(self, item: ResetItem, request: DeletionRequest) -> DeletionResult:
        # A session that was being created during the preview has a thread by now.
        if key := item.thread_key or (await self._get_thread_keys([item.session_id])).get(item.session_id):
            return await self.deleter.request_deletion(key, item.session_id, request)
        return await self.deleter.delete_in_console(item.session_id)

    async def _get_thread_keys(self, session_ids: Collection[str]) -> dict[str, str]:
        return await self.db.run(lambda tx: tx.threads.get_keys_by_session(session_ids))
