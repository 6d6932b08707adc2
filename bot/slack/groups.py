"""User groups. One Tier 2 call reads all groups of a workspace, so that many clicks can share it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from bot.slack.client import SlackClient, SlackReadError

_METHOD = "usergroups.list"
_CACHE_TTL = 300
# The oldest list that a fresh check accepts while Slack's quota is used up. The quota refills sooner.
_MAX_FRESH_AGE = 5


class Group(NamedTuple):
    handle: str
    member_ids: frozenset[str]
    is_active: bool


@dataclass(frozen=True)
class _Snapshot:
    groups: dict[str, Group]
    requested_at: float
    change_marker: str | None


async def _get_no_marker() -> str | None:
    return None


class GroupDirectory:
    def __init__(self, slack: SlackClient) -> None:
        # Returns a value that changes whenever any replica hears of a changed group.
        self.read_change_marker: Callable[[], Awaitable[str | None]] = _get_no_marker
        self._slack = slack
        self._snapshots: dict[SlackClient, _Snapshot] = {}
        self._locks: defaultdict[SlackClient, asyncio.Lock] = defaultdict(asyncio.Lock)

    def invalidate_cache(self) -> None:
        self._snapshots.clear()

    async def expand_ids(self, ids: Collection[str], *, fresh: bool = False) -> set[str]:
        """Return the user ids in `ids`, with each user group replaced by its members."""
        group_ids = {each for each in ids if each.startswith("S")}
        groups = await self.list_groups(group_ids, fresh=fresh) if group_ids else {}
        active = [groups[each] for each in group_ids if each in groups and groups[each].is_active]
        return set(ids).difference(group_ids).union(*(group.member_ids for group in active))

    async def list_groups(self, needed_ids: Collection[str] = (), *, fresh: bool = False) -> dict[str, Group]:
        """Return at least the groups in `needed_ids` that exist, or without any, all groups."""
        clients = self._slack.list_workspace_clients()
        owners = [
            client
            for client in clients
            if client in self._snapshots and not self._snapshots[client].groups.keys().isdisjoint(needed_ids)
        ]
        if owners and set(needed_ids) <= {
            each for client in owners for each in self._snapshots[client].groups
        }:
            clients = owners
        snapshots = await asyncio.gather(*(self._get_snapshot(client, fresh=fresh) for client in clients))
        return {group_id: group for snapshot in snapshots for group_id, group in snapshot.groups.items()}

    async def map_handles(self) -> dict[str, list[str]]:
        """Return the ids of the active groups, by handle."""
        ids_by_handle = defaultdict(list)
        for group_id, group in (await self.list_groups(fresh=True)).items():
            if group.is_active:
                ids_by_handle[group.handle.lower()].append(group_id)
        return dict(ids_by_handle)

    async def _get_snapshot(self, slack: SlackClient, *, fresh: bool) -> _Snapshot:
        called_at, snapshot = time.monotonic(), self._snapshots.get(slack)
        if snapshot and not fresh and called_at - snapshot.requested_at < _CACHE_TTL:
            return snapshot
        async with self._locks[slack]:
            marker, snapshot = await self.read_change_marker(), self._snapshots.get(slack)
            if snapshot and snapshot.change_marker == marker:
                has_quota = slack.rate_limiter.get_remaining_quota(_METHOD) >= 1
                max_age = 0 if has_quota else _MAX_FRESH_AGE * slack.rate_limiter.replica_count
                if called_at - snapshot.requested_at <= max_age:
                    return snapshot
            requested_at = time.monotonic()
            snapshot = self._snapshots[slack] = _Snapshot(await _fetch_groups(slack), requested_at, marker)
            return snapshot


async def _fetch_groups(slack: SlackClient) -> dict[str, Group]:
    try:
        response = await slack.call_read(_METHOD, include_users=True, include_disabled=True)
    except SlackReadError as error:
        if error.code != "plan_upgrade_required":
            raise
        return {}
    return {
        group["id"]: Group(
            group.get("handle", ""), frozenset(group.get("users") or ()), not group.get("date_delete")
        )
        for group in response["usergroups"]
    }
