"""Limits the turns that one person runs at once, so that they cannot take all of the Console's run slots."""

from collections import Counter, defaultdict

from bot.runtime.errors import RetryLaterError
from bot.slack.rate_limiter import RateLimiter
from bot.views import notices

# The Console allows a tenant 250 runs by default.
MAX_RUNNING_PER_USER = 100


class TurnSlots:
    """Each replica allows its share of the limit, by the `replica_count` of `rate_limiter`."""

    def __init__(self, rate_limiter: RateLimiter) -> None:
        self._rate_limiter = rate_limiter
        self._user_by_key: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._waiting_keys: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def acquire_slot(self, key: str, user_id: str) -> None:
        """Raise `RetryLaterError` if `user_id` has no slot left for the thread `key`."""
        if self._counts[user_id] >= MAX_RUNNING_PER_USER / self._rate_limiter.replica_count:
            self._waiting_keys[user_id][key] = None
            raise RetryLaterError(notices.TOO_MANY_TURNS)
        self._waiting_keys.get(user_id, {}).pop(key, None)
        self._user_by_key[key] = user_id
        self._counts[user_id] += 1

    def release_slot(self, key: str) -> str | None:
        """Return the key of the same person's thread that has waited longest, if `key` held a slot."""
        if (user_id := self._user_by_key.pop(key, None)) is None:
            return None
        self._counts[user_id] -= 1
        waiting_keys = self._waiting_keys[user_id]
        if next_key := next(iter(waiting_keys), None):
            del waiting_keys[next_key]
        elif not self._counts[user_id]:
            del self._counts[user_id], self._waiting_keys[user_id]
        return next_key
