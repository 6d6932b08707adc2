"""Lists the agents, selects one for a channel or a direct message, and suggests its prompts."""

import contextlib
from dataclasses import dataclass

from bot.access import rules
from bot.access.roles import AccessControl
from bot.commands.context import Handler, RequestContext, RequestRefusedError
from bot.console.client import ConsoleClient
from bot.console.models import Agent
from bot.runtime.policy_store import PolicyStore
from bot.slack.client import SlackRefusalError
from bot.slack.escaping import truncate_text
from bot.views import agents as views
from bot.words import WORD_PADDING
from storage.transaction import Transaction

_MAX_PROMPT_TITLE_LENGTH = 75


@dataclass(frozen=True)
class AgentCommands:
    console: ConsoleClient
    policies: PolicyStore
    access: AccessControl

    def get_handlers(self) -> dict[str, Handler]:
        return {"agents": self._list_agents, "use": self._select_agent, "prompts": self._suggest_prompts}

    async def _list_agents(self, context: RequestContext) -> None:
        policy, current_key = self.policies.current, await self._get_current_key(context)
        default_key, listed = context.installation.default_agent_key, []
        for agent in await self._list_active_agents():
            rule = policy.agents.get(agent.key)
            is_offered = agent.key in (current_key, default_key) or (
                rule and (rule.channels or rule.direct_messages)
            )
            if (is_offered or context.role.is_admin) and await self._may_use(context, agent.key):
                listed.append((agent, policy.get_agent(agent.key)))
        await context.send_reply(views.build_agent_list(listed, current_key))

    async def _select_agent(self, context: RequestContext) -> None:
        channel_id, name = context.reply_target.channel, context.request.text.strip(WORD_PADDING)
        channel = await context.installation.directory.get_channel(channel_id)
        # The bot can see only its own direct messages.
        is_own_dm = channel.is_dm and channel.is_visible
        if not is_own_dm:
            context.require_admin()
        if fixed_key := self.policies.current.agents_by_channel.get(channel_id):
            raise RequestRefusedError(views.describe_fixed_agent(fixed_key))
        choices = [
            each
            for each in await self._list_active_agents()
            if await self._may_select(context, each.key, is_own_dm)
        ]
        matches = [agent for agent in choices if agent.key == name] or [
            agent for agent in choices if name.casefold() in (agent.key.casefold(), agent.name.casefold())
        ]
        if len(matches) != 1:
            raise RequestRefusedError(
                views.describe_choices(await self._get_current_key(context), choices, name)
            )

        def set_agent(tx: Transaction) -> None:
            tx.channels.set_agent(channel_id, matches[0].key)
            tx.audit.add("agent_changed", context.user_id, summary=f"{channel_id} uses {matches[0].key}")

        await context.commit_once("use", set_agent)
        if is_own_dm:
            await self._suggest_prompts(context)
        await context.send_reply(views.describe_chosen_agent(matches[0].key))

    async def _suggest_prompts(self, context: RequestContext) -> None:
        key = await self._get_current_key(context)
        if (prompts := self.policies.current.get_agent(key).prompts) and await self._may_use(context, key):
            # Slack refuses this for an app without the agent view.
            with contextlib.suppress(SlackRefusalError):
                await context.slack.call(
                    "assistant.threads.setSuggestedPrompts",
                    channel_id=context.reply_target.channel,
                    prompts=[
                        {"title": truncate_text(each, _MAX_PROMPT_TITLE_LENGTH), "message": each}
                        for each in prompts
                    ],
                )

    async def _may_select(self, context: RequestContext, key: str, is_own_dm: bool) -> bool:
        policy, default_key = self.policies.current, context.installation.default_agent_key
        if rules.check_agent_channel(policy, default_key, key, context.reply_target.channel, is_dm=is_own_dm):
            return False
        is_offered = context.role.is_admin or key == default_key or policy.get_agent(key).direct_messages
        return not is_own_dm or (is_offered and await self._may_use(context, key))

    async def _may_use(self, context: RequestContext, key: str) -> bool:
        return not await self.access.check_agent_user(context.user_id, key, fresh=False)

    async def _list_active_agents(self) -> list[Agent]:
        return [agent for agent in await self.console.list_agents() if agent.status == "active"]

    async def _get_current_key(self, context: RequestContext) -> str:
        channel_id = context.reply_target.channel
        chosen_key = await context.db.run(lambda tx: tx.channels.get_agent(channel_id))
        return (
            self.policies.current.agents_by_channel.get(channel_id)
            or chosen_key
            or context.installation.default_agent_key
        )
