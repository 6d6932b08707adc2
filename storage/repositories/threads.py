"""Threads, their snapshots and their due times."""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Row,
    Table,
    Text,
    bindparam,
    cast,
    func,
    select,
    union,
    update,
)

from storage import tables
from storage.columns import Record
from storage.locked_thread import LockedThread
from storage.records import (
    Action,
    AgentSession,
    Message,
    Schedule,
    SessionBudget,
    SessionDeletion,
    Thread,
    Turn,
)
from storage.repositories.base import Repository
from storage.repositories.messages import IS_UNFINISHED
from storage.repositories.outcomes import Outcomes
from storage.repositories.requests import LEASE_DURATION
from storage.snapshots import CAPPED_STATES, ThreadSnapshot
from storage.states import ActionState, LeaseState, MessageState, SessionState

_thread, _schedule, _session = tables.thread.c, tables.schedule.c, tables.session.c
_message, _action = tables.message.c, tables.action.c

# In the order of the snapshot's fields.
_JOINED_TYPES: tuple[type[Record], ...] = (
    Thread,
    Schedule,
    AgentSession,
    SessionBudget,
    SessionDeletion,
    Turn,
)
_JOINED_COLUMNS = [(each, tables.TABLES[each].c.keys()) for each in _JOINED_TYPES]
_IS_UNCLOSED = _action.state != ActionState.CLOSED
_WITH_SESSION = tables.thread.join(tables.session)
_SNAPSHOTS = select(
    *(tables.TABLES[each] for each in _JOINED_TYPES),
    select(_message.ts).where(_message.thread_key == _thread.thread_key, IS_UNFINISHED).exists(),
    select(_action.id).where(_action.thread_key == _thread.thread_key, _IS_UNCLOSED).exists(),
).select_from(
    tables.thread.join(tables.schedule)
    .outerjoin(tables.session, _session.thread_key == _thread.thread_key)
    .outerjoin(tables.budget, tables.budget.c.thread_key == _thread.thread_key)
    .outerjoin(tables.deletion, tables.deletion.c.thread_key == _thread.thread_key)
    .outerjoin(tables.turn, tables.turn.c.id == _session.current_turn_id)
)
_SNAPSHOT = _SNAPSHOTS.where(_thread.thread_key == bindparam("key"))
_EPOCH = select(_schedule.lease_epoch).where(_schedule.thread_key == bindparam("key"))
_LOCK = _EPOCH.with_for_update()
_MESSAGES = (
    tables.message.select()
    .where(_message.thread_key == bindparam("key"), IS_UNFINISHED)
    .order_by(_message.ts)
)
_ACTIONS = (
    tables.action.select()
    .where(_action.thread_key == bindparam("key"), _IS_UNCLOSED)
    .order_by(_action.created_at)
)


class PausedSession(NamedTuple):
    thread_key: str
    session_id: str
    observed_event_seq: int
    observed_updated_at: float | None


def build_key(team_id: str, channel_id: str, root_ts: str) -> str:
    return f"{team_id}:{channel_id}:{root_ts}"


def parse_channel_id(thread_key: str) -> str:
    return thread_key.split(":")[1]


class Threads(Repository):
    def __init__(self, connection: Connection, outcomes: Outcomes) -> None:
        super().__init__(connection)
        self._outcomes = outcomes
        self._locked: dict[str, LockedThread] = {}

    def get(self, key: str) -> ThreadSnapshot | None:
        return next(iter(self._list_snapshots(_SNAPSHOT, {"key": key})), None)

    def get_record(self, key: str) -> Thread | None:
        return self._get(Thread, key)

    def lock(self, key: str) -> LockedThread | None:
        """Lock a thread before changing any of its rows."""
        if key not in self._locked:
            # PostgreSQL would not read the joined rows again after waiting for a lock in the same statement.
            if (
                self._connection.dialect.name != "sqlite"
                and self._connection.scalar(_LOCK, {"key": key}) is None
            ):
                return None
            if not (snapshot := self.get(key)):
                return None
            self._locked[key] = LockedThread(self._connection, self._outcomes, snapshot)
        return self._locked[key]

    def lock_existing(self, key: str) -> LockedThread:
        if not (locked := self.lock(key)):
            raise LookupError(f"No thread has the key {key}")
        return locked

    def add(self, thread: Thread) -> LockedThread:
        snapshot = ThreadSnapshot(thread, Schedule(thread_key=thread.thread_key))
        locked = self._locked[thread.thread_key] = LockedThread(
            self._connection, self._outcomes, snapshot, is_new=True
        )
        return locked

    def flush(self) -> None:
        for locked in self._locked.values():
            locked.flush()

    def get_lease_epoch(self, key: str) -> int | None:
        epoch: int | None = self._connection.scalar(_EPOCH, {"key": key})
        return epoch

    def request_reconciliation(self, keys: Collection[str]) -> None:
        for locked in filter(None, map(self.lock, sorted(keys))):
            locked.update_schedule(needs_reconciliation=True)
            locked.mark_due()

    def take_due(self, until: float, running_keys: Collection[str]) -> tuple[list[str], list[str]]:
        """Return the due threads' keys and the due requests' ids, and postpone each by one lease.

        A thread in `running_keys` is left out while its lease is held: its worker sees any new work.
        """

        def postpone_due(table: Table, id_name: str, *other_names: str) -> Sequence[Row[Any]]:
            due = select(table.c[id_name]).where(table.c.due_at <= until).with_for_update(skip_locked=True)
            statement = (
                update(table).where(table.c[id_name].in_(due)).values(due_at=time.time() + LEASE_DURATION)
            )
            return self._connection.execute(statement.returning(*table.c[id_name, *other_names])).all()

        schedules = postpone_due(tables.schedule, "thread_key", "lease_state")
        return (
            [
                row.thread_key
                for row in schedules
                if row.lease_state is not LeaseState.HELD or row.thread_key not in running_keys
            ],
            [row.id for row in postpone_due(tables.request, "id")],
        )

    def count_scheduled(self) -> int:
        """Count the threads that are active or paused."""
        return self._connection.scalar(select(func.count()).where(_schedule.due_at.is_not(None))) or 0

    def list_existing_keys(self, keys: Collection[str]) -> set[str]:
        return set(self._list_values(select(_thread.thread_key).where(_thread.thread_key.in_(keys))))

    def get_cutoffs(self, keys: Collection[str]) -> dict[str, str]:
        """Return the `cutoff_ts` of each of the threads that has one."""
        query = tables.thread.select().where(_thread.thread_key.in_(keys), _thread.cutoff_ts != "")
        return {thread.thread_key: thread.cutoff_ts for thread in self._list(Thread, query)}

    def get_keys_by_session(self, session_ids: Collection[str]) -> dict[str, str]:
        return self._map_sessions(_session.session_id.in_(session_ids))

    def find_sessions(self, **thread_fields: str) -> dict[str, str]:
        """Return the thread key of each session whose thread has these field values."""
        return self._map_sessions(*(_thread[name] == value for name, value in thread_fields.items()))

    def list_shared_sessions(self, user_id: str) -> list[tuple[str, Thread]]:
        """Return the id and the thread of each session that another user owns and `user_id` wrote in."""
        event = tables.audit_event.c
        decided = select(event.thread_key).where(
            event.user_id == user_id, event.kind.in_(("approved", "denied", "answered"))
        )
        has_written = cast(_thread.participant_ids, Text).contains(f'"{user_id}"')
        conditions = (
            _thread.owner_id.is_distinct_from(user_id),
            has_written | _thread.thread_key.in_(decided),
        )
        query = select(_session.session_id, tables.thread).select_from(_WITH_SESSION).where(*conditions)
        rows = self._connection.execute(query.order_by(_thread.last_active_at.desc())).mappings()
        return [(row["session_id"], Thread.model_validate(dict(row))) for row in rows]

    def list_keys_with_work(self, user_id: str) -> list[str]:
        """Return the threads in which `user_id` has an unfinished message, turn or action."""
        return sorted(
            self._list_values(
                union(
                    select(_message.thread_key).where(
                        _message.author_id == user_id, _message.state != MessageState.DONE
                    ),
                    select(_session.thread_key).where(
                        _session.requester_id == user_id,
                        _session.state.not_in((SessionState.IDLE, SessionState.AT_CAP)),
                    ),
                    select(_action.thread_key).where(_action.requester_id == user_id, _IS_UNCLOSED),
                )
            )
        )

    def list_idle_sessions(self, since: float, limit: int) -> list[tuple[str, str]]:
        query = select(_thread.thread_key, _session.session_id).select_from(_WITH_SESSION)
        query = query.where(_thread.last_active_at < since, _session.state != SessionState.RUNNING)
        return list(self._connection.execute(query.order_by(_thread.last_active_at).limit(limit)))

    def list_paused(self, state: SessionState) -> list[PausedSession]:
        """Return the sessions in `state` that no worker is reading."""
        query = select(*(_session[name] for name in PausedSession._fields)).where(
            _session.state == state,
            _schedule.thread_key == _session.thread_key,
            _schedule.lease_state == LeaseState.RELEASED,
        )
        return [PausedSession(*row) for row in self._connection.execute(query)]

    def list_due_outside(self, team_ids: Collection[str]) -> list[Thread]:
        """Return the threads with unfinished work whose workspace is not among `team_ids`."""
        query = tables.thread.select().select_from(tables.thread.join(tables.schedule))
        return self._list(
            Thread, query.where(_schedule.due_at.is_not(None), _thread.team_id.not_in([*team_ids, ""]))
        )

    def list_owned(self, owner_id: str, limit: int) -> tuple[list[ThreadSnapshot], int]:
        """Return the owner's most recently active threads that have a session, and their total number."""
        is_owned = (_thread.owner_id == owner_id, _session.session_id.is_not(None))
        newest = _SNAPSHOTS.where(*is_owned).order_by(_thread.last_active_at.desc()).limit(limit)
        count = self._connection.scalar(select(func.count()).select_from(_WITH_SESSION).where(is_owned[0]))
        return self._list_snapshots(newest), count or 0

    def list_at_cap(self, owner_id: str) -> list[Thread]:
        # A join would read the session of each of the owner's threads, and few sessions are at their cap.
        is_capped = _thread.thread_key.in_(
            select(_session.thread_key).where(_session.state.in_(CAPPED_STATES))
        )
        return self._list(Thread, tables.thread.select().where(is_capped, _thread.owner_id == owner_id))

    def list_active_roots(self, channel_id: str, since: float) -> list[str]:
        """Return the root timestamps of the channel's threads that the bot took part in after `since`."""
        query = select(_thread.root_ts).where(
            _thread.last_active_at >= since, _thread.channel_id == channel_id, _thread.owner_id.is_not(None)
        )
        return self._list_values(query.order_by(_thread.last_active_at.desc()))

    def get_channel_activity(self, since: float) -> dict[str, float]:
        """Return the time of each channel's latest activity after `since`."""
        query = select(_thread.channel_id, func.max(_thread.last_active_at)).where(
            _thread.last_active_at >= since
        )
        return dict(self._connection.execute(query.group_by(_thread.channel_id)).all())

    def _map_sessions(self, *conditions: ColumnElement[bool]) -> dict[str, str]:
        query = select(_session.session_id, _thread.thread_key).select_from(_WITH_SESSION).where(*conditions)
        return dict(self._connection.execute(query).all())

    def _list_snapshots(
        self, query: Executable, parameters: dict[str, str] | None = None
    ) -> list[ThreadSnapshot]:
        snapshots = []
        for row in self._connection.execute(query, parameters).all():
            records: list[Any] = []
            start = 0
            for record_type, names in _JOINED_COLUMNS:
                values, start = row[start : start + len(names)], start + len(names)
                # Each table's first column is its key, which is NULL if the outer join found no row.
                records.append(
                    values[0] and record_type.model_construct(**dict(zip(names, values, strict=True)))
                )
            snapshot = ThreadSnapshot(*records)
            has_messages, has_actions = row[start:]
            if has_messages:
                snapshot.messages = tuple(self._list(Message, _MESSAGES, {"key": snapshot.key}))
            if has_actions:
                snapshot.actions = tuple(self._list(Action, _ACTIONS, {"key": snapshot.key}))
            snapshots.append(snapshot)
        return snapshots
