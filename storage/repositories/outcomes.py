"""What became of each message."""

import time
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, bindparam

from storage import tables
from storage.records import Message, MessageOutcome
from storage.repositories.base import Repository
from storage.states import MessageState, OutcomeKind

RETENTION_DAYS = 30

_outcome, _message = tables.outcome.c, tables.message.c
_PAUSED = tables.outcome.select().where(
    _outcome.thread_key == bindparam("key"), _outcome.kind == OutcomeKind.PAUSED
)


class MessageTrace(NamedTuple):
    """`unfinished` is set while the message is queued, in flight or held."""

    thread_key: str
    author_id: str
    outcome: MessageOutcome | None
    unfinished: Message | None


class Outcomes(Repository):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # `Database` logs these after the commit.
        self.recorded: list[MessageOutcome] = []

    def record(self, message: Message, kind: OutcomeKind, reason: str = "", **fields: Any) -> None:
        """Replace the outcome of `message`, unless it already has this kind and reason."""
        if not (stored := self._get(MessageOutcome, message.thread_key, message.ts)):
            self._add(message, kind=kind, reason=reason, **fields)
        elif (stored.kind, stored.reason) != (kind, reason):
            self._replace(stored, kind=kind, reason=reason, **fields)

    def record_first(self, message: Message, kind: OutcomeKind, reason: str) -> None:
        """Keep an existing outcome, since a message can be delivered or read again."""
        if not self._get(MessageOutcome, message.thread_key, message.ts):
            self._add(message, kind=kind, reason=reason)

    def update_paused(self, thread_key: str, kind: OutcomeKind, reason: str = "", **fields: Any) -> None:
        """Replace the outcome of the messages whose turn was paused."""
        for stored in self._list(MessageOutcome, _PAUSED, {"key": thread_key}):
            self._replace(stored, kind=kind, reason=reason, **fields)

    def find_trace(self, channel_id: str, ts: str) -> MessageTrace | None:
        """A link to a reply does not always name its thread, so this searches the whole channel."""

        def matches(table: Table) -> ColumnElement[bool]:
            return (table.c.ts == ts) & table.c.thread_key.contains(f":{channel_id}:")

        is_unfinished = _message.state.in_(set(MessageState) - {MessageState.DONE})
        outcomes = self._list(MessageOutcome, tables.outcome.select().where(matches(tables.outcome)))
        messages = self._list(Message, tables.message.select().where(is_unfinished, matches(tables.message)))
        outcome, message = next(iter(outcomes), None), next(iter(messages), None)
        found = outcome or message
        return MessageTrace(found.thread_key, found.author_id, outcome, message) if found else None

    def _add(self, message: Message, **fields: Any) -> None:
        outcome = MessageOutcome(
            thread_key=message.thread_key,
            ts=message.ts,
            author_id=message.author_id,
            received_at=message.received_at,
            **fields,
        )
        self.recorded.append(self._insert(outcome))

    def _replace(self, stored: MessageOutcome, **fields: Any) -> None:
        self.recorded.append(self._update(stored, recorded_at=time.time(), **fields))
