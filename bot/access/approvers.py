"""Who may approve or deny one call, under the policy's rules or else the settings."""

from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass
from typing import NamedTuple

from bot.access import rules
from bot.access.roles import AccessControl
from bot.access.rules import Role
from bot.policy.quorum import Quorum, Requirement
from bot.settings import Settings
from storage.records import Thread


class Call(NamedTuple):
    thread: Thread
    requester_id: str | None
    quorum: Quorum


class Rights(NamedTuple):
    """`indexes` are the requirements that the user's approval counts for. A refusal is a rule's reason."""

    indexes: set[int]
    approval_refusal: str | None
    denial_refusal: str | None


@dataclass(frozen=True)
class ApproverDirectory:
    settings: Settings
    access: AccessControl

    async def fetch_rights(self, role: Role, call: Call, *, fresh: bool = True) -> Rights:
        """Whoever a rule names may decide. Anyone else must also be among the agent's users."""
        (thread, requester_id, quorum), groups = call, self.access.directory.groups
        agent_users = self.access.policies.current.get_agent(thread.agent_key).users or ()
        # One read serves every list below.
        await groups.expand_ids(
            {*agent_users, *(id for each in quorum.requirements for id in each.approvers)}, fresh=fresh
        )
        agent_refusal = await self.access.check_agent_user(role.user_id, thread.agent_key, fresh=False)
        # The author of a reminder is unknown, and may be any participant.
        may_be_author = role.user_id in quorum.editor_ids or (
            not requester_id and not thread.is_trigger_turn and role.user_id in thread.participant_ids
        )
        denier_id = rules.resolve_requester(role, requester_id, thread)
        approval_refusals, denial_refusals = [], []
        for requirement in quorum.requirements or (None,):
            is_named = bool(requirement and role.user_id in await groups.expand_ids(requirement.approvers))
            other_refusal = None if is_named else agent_refusal
            refusal = rules.check_approval_access(
                self.settings, role, requester_id, requirement, is_named=is_named, may_be_author=may_be_author
            )
            is_own_edit = refusal == "own_request" and role.user_id in quorum.editor_ids
            approval_refusals.append("own_edit" if is_own_edit else refusal or other_refusal)
            refusal = rules.check_denial_access(
                self.settings, role, denier_id, requirement, is_named=is_named
            )
            denial_refusals.append(refusal or (None if role.user_id == requester_id else other_refusal))
        return Rights(
            {index for index, refusal in enumerate(approval_refusals) if not refusal},
            approval_refusals[0] if all(approval_refusals) else None,
            denial_refusals[0] if all(denial_refusals) else None,
        )

    async def iterate_approvers(
        self, call: Call, index: int, copy_channel_ids: Collection[str]
    ) -> AsyncGenerator[tuple[str, str]]:
        """Yield each user who may approve requirement `index`, with a channel in which they see the card."""
        thread, directory = call.thread, self.access.directory
        requirement = call.quorum.requirements[index] if call.quorum.requirements else None
        member_ids: dict[str, set[str]] = {}

        async def can_see_channel(role: Role, channel_id: str) -> bool:
            if thread.is_dm and channel_id == thread.channel_id:
                return role.user_id in thread.participant_ids
            channel = await directory.get_channel(channel_id)
            if channel.is_public and role.team_ids & channel.team_ids:
                return True
            if channel_id not in member_ids:
                member_ids[channel_id] = await directory.list_members(channel_id)
            return role.user_id in member_ids[channel_id]

        async for user_id in self._iterate_candidates(call, requirement):
            role = await self.access.fetch_role(user_id, thread.team_id)
            if index in (await self.fetch_rights(role, call, fresh=False)).indexes:
                for channel_id in (thread.channel_id, *copy_channel_ids):
                    if user_id == call.requester_id or await can_see_channel(role, channel_id):
                        yield user_id, channel_id
                        break

    async def _iterate_candidates(self, call: Call, requirement: Requirement | None) -> AsyncGenerator[str]:
        """The requester comes first, since listing the admins reads every user."""
        if call.requester_id:
            yield call.requester_id
        named_ids = (requirement and requirement.approvers) or self.settings.bot_approvers
        user_ids = await (
            self.access.directory.groups.expand_ids(named_ids)
            if named_ids
            else self.access.list_admins(call.thread.team_id)
        )
        for user_id in sorted(user_ids - {call.requester_id}):
            yield user_id
