"""Each channel's agent, and channels whose id has changed."""

import time

from sqlalchemy import Connection, delete, select, update

from storage import tables
from storage.repositories.base import Repository
from storage.repositories.key_values import KeyValues
from storage.repositories.ledger import Ledger
from storage.repositories.threads import Threads

AGENT_PREFIX = "agent "
NEW_ID_PREFIX = "new id "


class Channels(Repository):
    def __init__(self, connection: Connection, threads: Threads) -> None:
        super().__init__(connection)
        self._threads = threads

    def get_agent(self, channel_id: str) -> str | None:
        return KeyValues(self._connection).get(AGENT_PREFIX + channel_id)

    def set_agent(self, channel_id: str, agent_key: str) -> None:
        KeyValues(self._connection).swap_value(AGENT_PREFIX + channel_id, agent_key)

    def get_id_changes(self) -> dict[str, str]:
        """Return each changed channel's new id, by its old one."""
        return KeyValues(self._connection).list_by_prefix(NEW_ID_PREFIX)

    def change_id(self, old_id: str, new_id: str) -> None:
        """Move all that is stored under `old_id`. A worker that holds one of its threads loses the lease.

        Audit events and the copies of cards keep `old_id`.
        """
        KeyValues(self._connection).swap_value(NEW_ID_PREFIX + old_id, new_id)
        if agent_key := self.get_agent(old_id):
            self.set_agent(new_id, agent_key)
        Ledger(self._connection).move_channel(old_id, new_id)
        for old_key in self._list_values(
            select(tables.thread.c.thread_key).where(tables.thread.c.channel_id == old_id)
        ):
            self._move_thread(old_key, old_key.replace(f":{old_id}:", f":{new_id}:"), new_id)

    def _move_thread(self, old_key: str, new_key: str, new_id: str) -> None:
        threads, execute = self._threads, self._connection.execute
        old, newer = threads.lock_existing(old_key), threads.lock(new_key)
        # A message under the new id can overtake the event, and may even have started another session.
        if newer and newer.session_id:
            return
        schedule: dict[str, object] = {"thread_key": new_key}
        if newer:
            self._delete(newer.thread)
            epoch = old.schedule.lease_epoch + newer.schedule.lease_epoch + 1
            schedule |= {"lease_epoch": epoch, "due_at": time.time()}
        # Foreign keys refer to the old rows, so these are copied and then deleted.
        self._insert(old.thread.model_copy(update={"thread_key": new_key, "channel_id": new_id}))
        self._insert(old.schedule.model_copy(update=schedule))
        for record in filter(None, (old.stored_session, old.stored_budget, old.deletion)):
            self._insert(record.model_copy(update={"thread_key": new_key}))
        self._delete(old.thread)
        for table in (tables.message, tables.outcome):
            stored = select(table.c.ts).where(table.c.thread_key == old_key)
            execute(delete(table).where(table.c.thread_key == new_key, table.c.ts.in_(stored)))
        Ledger(self._connection).delete_reservation(new_key)
        for table in (
            tables.message,
            tables.turn,
            tables.action,
            tables.outcome,
            tables.feedback,
            tables.audit_detail,
            tables.reservation,
            tables.reset_item,
        ):
            execute(update(table).where(table.c.thread_key == old_key).values(thread_key=new_key))
