"""Checks the ids in the settings or the policy against Slack."""

import asyncio
from collections.abc import Collection

from bot.slack.client import SlackClient, SlackRefusalError
from bot.slack.groups import GroupDirectory


async def find_id_errors(slack: SlackClient, ids: Collection[str]) -> dict[str, str]:
    """Return the problem of each id that has one, as the end of a sentence."""
    groups = GroupDirectory(slack)
    errors = await asyncio.gather(*(_find_id_error(slack, groups, each) for each in ids))
    return {each: error for each, error in zip(ids, errors, strict=True) if error}


async def _find_id_error(slack: SlackClient, groups: GroupDirectory, id: str) -> str | None:
    if id.startswith("S"):
        if id not in await groups.list_groups():
            return "is not a user group. Check the id."
        members = await groups.expand_ids([id])
        return None if members else "is a group without members, or disabled. Fix that, or remove the id."
    try:
        if id.startswith(("U", "W")):
            user = (await slack.call("users.info", user=id))["user"]
            return "is a deactivated account. Remove the id." if user.get("deleted") else None
        channel = (await slack.call("conversations.info", channel=id))["channel"]
        return None if channel.get("is_member") else "is a channel that the bot is not in. Invite it there."
    except SlackRefusalError as refusal:
        invite_hint = ", and invite the bot if the channel is private" if id.startswith(("C", "G")) else ""
        return f"cannot be looked up ({refusal.code}). Check the id{invite_hint}."
