"""Spend by month, user and channel, and what running turns have reserved."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from sqlalchemy import bindparam, delete, func, select, update

from storage import tables
from storage.records import Reservation, Spend, Thread
from storage.repositories.base import Repository

_spend, _reservation = tables.spend.c, tables.reservation.c
_ADD_SPEND = (
    update(tables.spend)
    .where(*(column == bindparam(f"key_{column.name}") for column in tables.spend.primary_key))
    .values(usd=_spend.usd + bindparam("amount"))
)
_DELETE_RESERVATION = delete(tables.reservation).where(_reservation.thread_key == bindparam("key"))


def get_current_month() -> str:
    return datetime.now(UTC).strftime("%Y-%m")


class Ledger(Repository):
    def add_spend(self, spend: Spend) -> None:
        """Add `spend` to the row with its key."""
        key = {f"key_{column.name}": getattr(spend, column.name) for column in tables.spend.primary_key}
        if not self._connection.execute(_ADD_SPEND, key | {"amount": spend.usd}).rowcount:
            self._insert(spend)

    def charge_thread(self, thread: Thread, user_id: str, usd: Decimal) -> None:
        self.add_spend(
            Spend(
                month=get_current_month(),
                user_id=user_id,
                channel_id=thread.channel_id,
                agent_key=thread.agent_key or "",
                team_id=thread.team_id,
                usd=usd,
            )
        )

    def get_total(self, month: str, **filters: str) -> Decimal:
        """Return the sum of the rows of `month` that have the column values in `filters`."""
        query = select(func.sum(_spend.usd)).where(_spend.month == month).filter_by(**filters)
        return self._connection.scalar(query) or Decimal(0)

    def list_largest(
        self, by: Literal["user_id", "channel_id"], limit: int, month: str, **filters: str
    ) -> list[tuple[str, Decimal]]:
        total = func.sum(_spend.usd)
        query = (
            select(_spend[by], total).where(_spend.month == month).filter_by(**filters).group_by(_spend[by])
        )
        return list(self._connection.execute(query.order_by(total.desc()).limit(limit)))

    def move_channel(self, old_id: str, new_id: str) -> None:
        for spend in self._list(Spend, tables.spend.select().where(_spend.channel_id == old_id)):
            self.add_spend(spend.model_copy(update={"channel_id": new_id}))
            self._delete(spend)

    def assign_workspace(self, team_id: str) -> None:
        """Attribute the rows that name no workspace to `team_id`."""
        for spend in self._list(Spend, tables.spend.select().where(_spend.team_id == "")):
            self.add_spend(spend.model_copy(update={"team_id": team_id}))
            self._delete(spend)

    def get_reserved(self, excluded_thread_key: str, **filters: str) -> Decimal:
        query = select(func.sum(_reservation.usd)).where(_reservation.thread_key != excluded_thread_key)
        return self._connection.scalar(query.filter_by(**filters)) or Decimal(0)

    def set_reservation(self, thread_key: str, user_id: str, agent_key: str, usd: Decimal) -> None:
        self.delete_reservation(thread_key)
        self._insert(Reservation(thread_key=thread_key, user_id=user_id, agent_key=agent_key, usd=usd))

    def delete_reservation(self, thread_key: str) -> None:
        self._connection.execute(_DELETE_RESERVATION, {"key": thread_key})
