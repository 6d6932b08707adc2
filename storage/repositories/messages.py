"""Messages and turns. A thread's unfinished ones are changed through `LockedThread`."""

from collections.abc import Collection

from sqlalchemy import bindparam, func, literal_column, select

from storage import tables
from storage.locked_thread import UNFINISHED_MESSAGE_STATES
from storage.records import Message, Turn
from storage.repositories.base import Repository
from storage.states import MessageState, TurnState

_message, _turn = tables.message.c, tables.turn.c
_QUEUED_COUNT = select(func.count()).where(_message.state == MessageState.QUEUED)
# SQLAlchemy renders a plain list of values again for each execution.
IS_UNFINISHED = _message.state.in_([literal_column(f"'{state}'") for state in UNFINISHED_MESSAGE_STATES])
_PENDING_COUNT = select(func.count()).where(IS_UNFINISHED, _message.author_id == bindparam("author_id"))


class Messages(Repository):
    def get(self, thread_key: str, ts: str) -> Message | None:
        return self._get(Message, thread_key, ts)

    def add_deduplication_record(self, message: Message, state: MessageState = MessageState.DONE) -> None:
        """Store `message` without its content. Its thread need not exist."""
        self._insert(message.model_copy(update={"state": state, "payload": {}}))

    def list_all(self, thread_key: str) -> list[Message]:
        query = tables.message.select().where(_message.thread_key == thread_key)
        return self._list(Message, query.order_by(_message.ts))

    def list_timestamps(self, thread_key: str, *, is_addressed: bool = False) -> set[str]:
        """With `is_addressed`, only of mentions and direct messages."""
        query = select(_message.ts).where(_message.thread_key == thread_key)
        return set(self._list_values(query.where(_message.is_addressed) if is_addressed else query))

    def list_held(self, author_id: str) -> list[Message]:
        is_current = (
            _message.thread_key == tables.thread.c.thread_key,
            _message.ts > tables.thread.c.cutoff_ts,
        )
        is_held = (_message.state == MessageState.HELD, _message.author_id == author_id)
        return self._list(Message, tables.message.select().where(*is_held, *is_current))

    def count_queued(self) -> int:
        return self._connection.scalar(_QUEUED_COUNT) or 0

    def count_pending(self, author_id: str) -> int:
        """Count the author's queued and in-flight messages."""
        return self._connection.scalar(_PENDING_COUNT, {"author_id": author_id}) or 0

    def count_automated(self, author_id: str, since: float) -> int:
        conditions = (_message.received_at >= since, _message.author_id == author_id, _message.is_automated)
        return self._connection.scalar(select(func.count()).where(*conditions)) or 0

    def has_unfinished(self, author_id: str) -> bool:
        query = select(_message.ts).where(IS_UNFINISHED, _message.author_id == author_id)
        return self._connection.scalar(query.limit(1)) is not None


class Turns(Repository):
    def get(self, turn_id: str) -> Turn | None:
        return self._get(Turn, turn_id)

    def add_finished(self, thread_key: str, turn_id: str, run_id: str | None) -> None:
        self._insert(Turn(id=turn_id, thread_key=thread_key, run_id=run_id, state=TurnState.FINISHED))

    def list_ids(self, thread_key: str) -> set[str]:
        return set(self._list_values(select(_turn.id).where(_turn.thread_key == thread_key)))

    def filter_known_runs(self, run_ids: Collection[str]) -> set[str]:
        return set(self._list_values(select(_turn.run_id).where(_turn.run_id.in_(run_ids))))
