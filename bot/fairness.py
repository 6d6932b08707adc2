"""Queues that serve people in rotation, so that one person's many jobs do not delay another's one."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# The person for whom the current task works.
current_user_id: ContextVar[str] = ContextVar("current_user_id", default="")
# Keeps a steady arrival of new people from starving those with a backlog.
_MAX_NEW_USERS_IN_A_ROW = 8


class FairQueue(Generic[T]):
    """Each person's items are in FIFO order. A person with a backlog rotates behind those who are new."""

    def __init__(self) -> None:
        self._new_users: OrderedDict[str, OrderedDict[T, None]] = OrderedDict()
        self._served_users: OrderedDict[str, OrderedDict[T, None]] = OrderedDict()
        self._user_by_item: dict[T, str] = {}
        self._new_user_count = 0

    def add(self, user_id: str, item: T, *, is_retry: bool = False) -> None:
        """With `is_retry`, `item` returns to the position from which it was popped."""
        if item not in self._user_by_item:
            self._user_by_item[item], users = user_id, self._get_rotation(user_id)
            users.setdefault(user_id, OrderedDict())[item] = None
            if is_retry:
                users.move_to_end(user_id, last=False)
                users[user_id].move_to_end(item, last=False)

    def discard(self, item: T) -> None:
        if (user_id := self._user_by_item.pop(item, None)) is not None:
            users = self._get_rotation(user_id)
            del users[user_id][item]
            if not users[user_id]:
                del users[user_id]

    def pop(self) -> T | None:
        prefers_new = self._new_users and self._new_user_count < _MAX_NEW_USERS_IN_A_ROW
        if not (users := self._new_users if prefers_new else self._served_users or self._new_users):
            return None
        self._new_user_count = self._new_user_count + 1 if prefers_new else 0
        user_id, items = users.popitem(last=False)
        self._served_users[user_id] = items
        self.discard(item := next(iter(items)))
        return item

    def pop_for_user(self, user_id: str) -> T | None:
        if (item := next(iter(self._get_rotation(user_id).get(user_id, ())), None)) is not None:
            self.discard(item)
        return item

    def _get_rotation(self, user_id: str) -> OrderedDict[str, OrderedDict[T, None]]:
        return self._served_users if user_id in self._served_users else self._new_users


class FairLock:
    """A lock whose waiters are served in rotation by `current_user_id`.

    Each holder is chosen only after `get_delay()` seconds, so that one who arrives meanwhile can be first.
    """

    def __init__(self, get_delay: Callable[[], float]) -> None:
        self.is_locked = False
        self._get_delay = get_delay
        self._waiters = FairQueue[asyncio.Event]()

    @asynccontextmanager
    async def hold_lock(self, *, is_retry: bool = False) -> AsyncIterator[None]:
        granted = asyncio.Event()
        self._waiters.add(current_user_id.get(), granted, is_retry=is_retry)
        if not self.is_locked:
            self.is_locked = True
            self._grant_next()
        try:
            await granted.wait()
            yield
        finally:
            if granted.is_set():
                self._grant_next()
            else:
                self._waiters.discard(granted)

    def _grant_next(self) -> None:
        if delay := self._get_delay():
            asyncio.get_running_loop().call_later(delay, self._grant_next)
        elif successor := self._waiters.pop():
            successor.set()
        else:
            self.is_locked = False
