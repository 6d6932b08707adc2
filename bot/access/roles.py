"""Reads from Slack what the access rules need."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from bot.access import rules
from bot.access.rules import Role
from bot.runtime.installation import Installation
from bot.runtime.policy_store import PolicyStore
from bot.runtime.timing import Timing
from bot.settings import Settings
from bot.slack.directory import UserDirectory
from storage.records import Message, Thread
from storage.snapshots import ThreadSnapshot


@dataclass(frozen=True)
class AccessControl:
    """With `fresh`, a method bypasses the directory's cache."""

    settings: Settings
    timing: Timing
    installation: Installation
    policies: PolicyStore

    @property
    def directory(self) -> UserDirectory:
        return self.installation.directory

    async def fetch_role(self, user_id: str, team_id: str, *, fresh: bool = False) -> Role:
        """Return the user's role in the workspace `team_id`, which matters only in an organization."""
        settings, directory, identity = self.settings, self.directory, self.installation.identity
        user = await directory.get_user(user_id, fresh=fresh)
        if user.is_guest or user.is_external or not user.is_active:
            return Role(user_id, user.is_active, user.is_guest, user.is_external, team_id=team_id)
        is_workspace_admin = await directory.is_workspace_admin(
            user, team_id if identity.is_org_install else identity.team_id, fresh=fresh
        )
        # One read serves both settings.
        await directory.groups.expand_ids(settings.bot_admins | settings.bot_approvers, fresh=fresh)
        is_global_admin = (
            user.is_org_admin
            or (is_workspace_admin and not identity.is_org_install)
            or user_id in await directory.groups.expand_ids(settings.bot_admins)
        )
        return Role(
            user_id,
            is_admin=is_global_admin or is_workspace_admin,
            is_approver=user_id in await directory.groups.expand_ids(settings.bot_approvers),
            is_global_admin=is_global_admin,
            team_id=team_id,
            team_ids=user.team_ids,
        )

    async def fetch_role_for_thread(self, role: Role, thread: Thread, *, fresh: bool = True) -> Role:
        """Return `role`, or the same user's role in the thread's workspace if that is another."""
        if role.team_id == thread.team_id or not self.installation.identity.is_org_install:
            return role
        return await self.fetch_role(role.user_id, thread.team_id, fresh=fresh)

    async def list_admins(self, team_id: str | None = None) -> set[str]:
        """Return the admins of the workspace `team_id`, or else those of everything that the bot serves."""
        directory, admin_ids = (
            self.directory,
            await self.directory.groups.expand_ids(self.settings.bot_admins),
        )
        candidate_ids = await directory.list_admins(team_id)
        if team_id or not self.installation.identity.is_org_install:
            return admin_ids | candidate_ids
        return admin_ids | {each for each in candidate_ids if (await directory.get_user(each)).is_org_admin}

    async def check_author(
        self, user_id: str, thread: Thread, *, fresh: bool = False, is_context: bool = False
    ) -> str | None:
        """Return why the user's messages in `thread` must not reach its agent, or None.

        Groups are read again unless `is_context`, which follows the check of the turn's own author.
        """
        user = await self.directory.get_user(user_id, fresh=fresh)
        role = Role(user_id, user.is_active, user.is_guest, user.is_external)
        return (
            rules.check_user_access(self.settings, role, thread.channel_id)
            or self._check_agent_channel(thread)
            or await self.check_agent_user(user_id, thread.agent_key, fresh=not is_context)
        )

    async def check_agent_user(
        self, user_id: str, agent_key: str | None, *, fresh: bool = True
    ) -> str | None:
        users = self.policies.current.get_agent(agent_key or self.installation.default_agent_key).users
        if (
            not users
            or user_id in users
            or user_id in await self.directory.groups.expand_ids(users, fresh=fresh)
        ):
            return None
        return "agent_users"

    async def check_delayed_message(self, message: Message, thread: Thread) -> str | None:
        """A message shows that its author was active when it was sent, but not after it has waited.

        This does not rely on `user_change`, which an app can lack, and which reaches only one replica.
        """
        if message.has_receipt:
            self.directory.invalidate_user(message.payer_id)
        elif message.trigger or time.time() - float(message.ts) > self.timing.role_max_age:
            await self.directory.expire_user(message.payer_id, self.timing.role_max_age)
        return await self.check_author(message.payer_id, thread, is_context=True)

    async def check_requester(self, thread: ThreadSnapshot, *, fresh: bool = False) -> str | None:
        """Return why the thread's paused or delayed turn must not continue, or None."""
        user_id = thread.acting_user_id
        if (reason := self._check_agent_channel(thread.thread)) or not user_id:
            return reason
        await self.directory.expire_user(user_id, self.timing.role_max_age)
        return (
            "requester_lost_access" if await self.check_author(user_id, thread.thread, fresh=fresh) else None
        )

    async def check_thread(self, thread: Thread) -> str | None:
        """Return why the agent may not post in `thread` now, or None."""
        channel = await self.directory.get_channel(thread.channel_id)
        if not channel.is_visible:
            return "channel_not_visible"
        return rules.check_channel_access(
            self.settings, thread.channel_id, is_dm=thread.is_dm, is_external=channel.is_external
        )

    async def can_see_channel(self, role: Role, channel_id: str, *, fresh: bool = True) -> bool:
        channel = await self.directory.get_channel(channel_id, fresh=fresh)
        # Only a full member has `team_ids`.
        if channel.is_public and role.team_ids & channel.team_ids:
            return True
        return role.user_id in await self.directory.list_members(channel_id)

    async def can_see_card(
        self, role: Role, thread: Thread, copy_channel_ids: Collection[str], *, fresh: bool = True
    ) -> bool:
        if thread.is_dm and role.user_id in thread.participant_ids:
            return True
        for channel_id in (thread.channel_id, *copy_channel_ids):
            if await self.can_see_channel(role, channel_id, fresh=fresh):
                return True
        return False

    def _check_agent_channel(self, thread: Thread) -> str | None:
        default_key = self.installation.default_agent_key
        return rules.check_agent_channel(
            self.policies.current,
            default_key,
            thread.agent_key or default_key,
            thread.channel_id,
            is_dm=thread.is_dm,
        )
