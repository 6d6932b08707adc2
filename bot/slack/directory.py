"""Cached lookups of Slack users, user groups and channels."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass, field

from async_lru import alru_cache

from bot.slack.client import Identity, Json, SlackClient, SlackError, SlackReadError
from bot.slack.groups import GroupDirectory

_CACHE_TTL = 300
_CACHE_SIZE = 20_000
# Keeps a message with many mentions from exhausting the lookup rate limit.
MAX_NAME_LOOKUPS = 50
# With fewer `users.info` calls than this left, users are read by the page.
_LOW_LOOKUP_QUOTA = 60
_INVISIBLE_CHANNEL_CODES = {"channel_not_found", "team_access_not_granted"}


@dataclass(frozen=True)
class User:
    id: str
    name: str
    team_id: str
    is_active: bool = True
    is_admin: bool = False  # Of the workspace `team_id`.
    is_org_admin: bool = False
    is_guest: bool = False
    is_external: bool = False
    is_bot: bool = False
    team_ids: frozenset[str] = frozenset()
    verified_email: str | None = field(default=None, repr=False)
    time_zone: str = ""
    fetched_at: float = field(default_factory=time.monotonic, compare=False)


@dataclass(frozen=True)
class Channel:
    name: str = ""
    is_public: bool = False
    is_external: bool = False
    is_dm: bool = False
    is_visible: bool = True
    team_ids: frozenset[str] = frozenset()


class UserDirectory:
    """Pass `fresh=True` for authorization, since permissions can be revoked. Errors are not cached."""

    def __init__(self, slack: SlackClient, identity: Identity) -> None:
        self._slack = slack
        self._identity = identity
        cached = alru_cache(_CACHE_SIZE, ttl=_CACHE_TTL)
        self._user_cache = cached(self._fetch_user)
        self._channel_cache = cached(self._fetch_channel)
        self._admin_cache = cached(self._fetch_admins)
        self.groups = GroupDirectory(slack)
        # Users from `users.list` that no lookup has asked for yet.
        self._prefetched: dict[str, User] = {}
        # Users whose page, if it is in flight, may be outdated. None unless a prefetch runs.
        self._invalidated_ids: set[str] | None = None
        self._prefetch_task: asyncio.Task[None] | None = None
        self._prefetched_at = -math.inf

    async def close(self) -> None:
        if self._prefetch_task:
            self._prefetch_task.cancel()
        for cache in (self._user_cache, self._channel_cache, self._admin_cache):
            await cache.cache_close()

    def invalidate_user(self, user: str) -> None:
        self._user_cache.cache_invalidate(user)
        self._prefetched.pop(user, None)
        if self._invalidated_ids is not None:
            self._invalidated_ids.add(user)

    async def expire_user(self, user: str, max_age: float) -> None:
        """Invalidate the cached entry if it is older than `max_age` seconds."""
        oldest_time = time.monotonic() - max_age
        if (await self.get_user(user)).fetched_at < oldest_time:
            self.invalidate_user(user)

    async def get_user(self, user: str, *, fresh: bool = False) -> User:
        if fresh:
            self.invalidate_user(user)
        try:
            cached = await self._user_cache(user)
            # A prefetched entry was already old when it entered the cache.
            is_expired = time.monotonic() - cached.fetched_at > _CACHE_TTL
            return await self.get_user(user, fresh=True) if is_expired else cached
        except SlackReadError as error:
            if error.code not in ("user_not_found", "user_not_visible"):
                raise
            return User(user, user, "", is_active=False, is_external=True)

    async def get_identity_claims(self, user_id: str) -> Json:
        """The Console matches accounts by email, so one that another organization vouches for is left out."""
        user = await self.get_user(user_id)
        has_email = user.verified_email and not user.is_external
        return {"name": user.name} | (
            {"email": user.verified_email, "email_verified": True} if has_email else {}
        )

    async def get_channel(self, channel: str, *, fresh: bool = False) -> Channel:
        if fresh:
            self._channel_cache.cache_invalidate(channel)
        try:
            return await self._channel_cache(channel)
        except SlackReadError as error:
            if error.code not in _INVISIBLE_CHANNEL_CODES:
                raise
            # A command can be typed in a conversation that the bot cannot see.
            return Channel(is_dm=channel.startswith("D"), is_visible=False)

    async def list_admins(self, team_id: str | None = None) -> frozenset[str]:
        """Return the admins of the workspace `team_id`, or else of every one. A removed one has none."""
        clients = [
            each
            for each in self._slack.list_workspace_clients()
            if not team_id or each.team_id in (None, team_id)
        ]
        return frozenset[str]().union(*await asyncio.gather(*map(self._admin_cache, clients)))

    async def is_workspace_admin(self, user: User, team_id: str, *, fresh: bool) -> bool:
        """`users.info` describes a user's role in one workspace only, which need not be `team_id`."""
        if team_id not in user.team_ids or team_id == user.team_id:
            return team_id == user.team_id and user.is_admin
        if fresh and user.id in await self.list_admins(team_id):
            self._admin_cache.cache_invalidate(self._slack.get_workspace_client(team_id))
        return user.id in await self.list_admins(team_id)

    async def list_members(self, channel: str) -> set[str]:
        try:
            return {
                user
                async for user in self._slack.iterate_pages(
                    "conversations.members", "members", channel=channel
                )
            }
        except SlackReadError as error:
            if error.code not in _INVISIBLE_CHANNEL_CODES:
                raise
            return set()

    async def get_names(self, ids: Collection[str]) -> dict[str, str]:
        """Return the names of the users, user groups and public channels in `ids`. Omit private channels."""
        selected_ids = sorted(ids)[:MAX_NAME_LOOKUPS]
        names = await asyncio.gather(*map(self._get_name, selected_ids))
        return {entity_id: name for entity_id, name in zip(selected_ids, names, strict=True) if name}

    async def iterate_user_names(self) -> AsyncGenerator[tuple[str, str]]:
        """Yield the id and name of each user, once for each of their workspaces."""
        for slack in self._slack.list_workspace_clients():
            async for user in self._iterate_users(slack):
                yield user.id, user.name

    async def iterate_channel_names(self) -> AsyncGenerator[tuple[str, str]]:
        """Yield the id and name of each channel that the bot is in. A private channel's name is empty."""
        types = "public_channel,private_channel,mpim"
        for slack in self._slack.list_workspace_clients():
            async for info in slack.iterate_pages("users.conversations", "channels", types=types):
                yield info["id"], info.get("name", "") if _is_public(info) else ""

    async def _get_name(self, entity_id: str) -> str:
        if entity_id.startswith(("U", "W")):
            return (await self.get_user(entity_id)).name
        if entity_id.startswith("S"):
            group = (await self.groups.list_groups([entity_id])).get(entity_id)
            return group.handle if group else ""
        if entity_id.startswith("B"):
            return ""
        channel = await self.get_channel(entity_id)
        return channel.name if channel.is_public else ""

    async def _fetch_user(self, user: str) -> User:
        if prefetched := self._prefetched.pop(user, None):
            return prefetched
        rate_limiter = self._slack.rate_limiter
        is_low = (
            rate_limiter.get_remaining_quota("users.info") < _LOW_LOOKUP_QUOTA / rate_limiter.replica_count
        )
        if is_low and time.monotonic() - self._prefetched_at > _CACHE_TTL * 0.8:
            self._prefetched_at, self._prefetch_task = math.inf, asyncio.create_task(self._prefetch_users())
        return self._parse_user((await self._slack.call_read("users.info", user=user))["user"])

    async def _prefetch_users(self) -> None:
        """Slack allows 100 lookups a minute, but a page of `users.list` has up to 1,000 users."""
        self._invalidated_ids = invalidated_ids = set[str]()
        oldest_time = time.monotonic() - _CACHE_TTL
        self._prefetched = {
            id: user for id, user in self._prefetched.items() if user.fetched_at > oldest_time
        }
        try:
            # A lookup that finds nothing here calls `users.info`, which reports any lasting error.
            with contextlib.suppress(SlackError):
                for slack in self._slack.list_workspace_clients():
                    async for info in slack.iterate_pages("users.list", "members"):
                        # Only the list of a user's own workspace has the role that `users.info` would return.
                        if slack.team_id in (None, info.get("team_id")) and info["id"] not in invalidated_ids:
                            self._prefetched[info["id"]] = self._parse_user(info)
        finally:
            self._prefetched_at, self._invalidated_ids = time.monotonic(), None

    async def _iterate_users(self, slack: SlackClient) -> AsyncGenerator[User]:
        """Each user's role is that in the workspace of `slack`."""
        team_id = slack.team_id or self._identity.team_id
        async for info in slack.iterate_pages("users.list", "members"):
            is_member = team_id in ((info.get("enterprise_user") or {}).get("teams") or ())
            yield self._parse_user(info | {"team_id": team_id} if is_member else info)

    async def _fetch_admins(self, slack: SlackClient) -> frozenset[str]:
        users = self._iterate_users(slack)
        return frozenset(
            [
                user.id
                async for user in users
                if (user.is_admin or user.is_org_admin) and user.is_active and not user.is_external
            ]
        )

    def _parse_user(self, info: Json) -> User:
        user_id, team_id = info["id"], info.get("team_id", "")
        profile, grid = info.get("profile") or {}, info.get("enterprise_user") or {}
        is_same_org = (
            self._identity.enterprise_id and grid.get("enterprise_id") == self._identity.enterprise_id
        )
        team_ids = frozenset(grid.get("teams") or [team_id])
        return User(
            id=user_id,
            name=profile.get("display_name") or profile.get("real_name") or user_id,
            team_id=team_id,
            team_ids=team_ids,
            is_active=not info.get("deleted") and not info.get("is_bot"),
            is_bot=bool(info.get("is_bot")),
            verified_email=profile.get("email") if info.get("is_email_confirmed") else None,
            is_admin=any(info.get(role) for role in ("is_admin", "is_owner", "is_primary_owner")),
            is_org_admin=bool(is_same_org and (grid.get("is_admin") or grid.get("is_owner"))),
            is_guest=bool(info.get("is_restricted") or info.get("is_ultra_restricted")),
            is_external=bool(info.get("is_stranger"))
            or not (self._identity.team_id in team_ids or is_same_org),
            time_zone=info.get("tz") or "",
        )

    async def _fetch_channel(self, channel: str) -> Channel:
        info = (await self._slack.call_read("conversations.info", channel=channel))["channel"]
        own_team_id = info.get("context_team_id") if self._identity.is_org_install else self._identity.team_id
        return Channel(
            name=info.get("name", ""),
            is_public=_is_public(info),
            is_external=bool(info.get("is_ext_shared")),
            is_dm=bool(info.get("is_im")),
            team_ids=frozenset(filter(None, [*(info.get("shared_team_ids") or ()), own_team_id])),
        )


def _is_public(info: Json) -> bool:
    return not (info.get("is_private") or info.get("is_im") or info.get("is_mpim"))
