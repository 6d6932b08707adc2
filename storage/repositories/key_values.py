"""Small named values."""

from sqlalchemy import select

from storage import tables
from storage.records import KeyValue
from storage.repositories.base import Repository


class KeyValues(Repository):
    def get(self, name: str) -> str | None:
        entry = self._get(KeyValue, name)
        return entry.value if entry else None

    def lock(self, name: str) -> str | None:
        """Return the value, and hold the entry's lock until the commit."""
        entry = self._get(KeyValue, name, locks=True)
        return entry.value if entry else None

    def swap_value(self, name: str, value: str) -> str | None:
        """Return the previous value, and hold the entry's lock until the commit."""
        if entry := self._get(KeyValue, name, locks=True):
            self._update(entry, value=value)
            return entry.value
        self._insert(KeyValue(name=name, value=value))
        return None

    def delete(self, name: str) -> None:
        self._connection.execute(tables.key_value.delete().where(tables.key_value.c.name == name))

    def list_by_prefix(self, prefix: str) -> dict[str, str]:
        """Return the values by the rest of their names."""
        query = select(tables.key_value).where(tables.key_value.c.name.startswith(prefix))
        return {name.removeprefix(prefix): value for name, value in self._connection.execute(query)}
