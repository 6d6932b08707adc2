"""The live checks of what Slack's read methods return. They change nothing."""

from collections import defaultdict
from contextlib import aclosing

from bot.checks import CheckStatus
from bot.slack.client import SlackClient
from bot.slack.history import fetch_thread_page
from bot.slack.links import Permalink

_USER_PAGE_SIZE = 999
_MAX_COMPARED_USERS = 5


async def check_reply_link(
    slack: SlackClient, channel: str, root_ts: str, reply_ts: str
) -> tuple[CheckStatus, str]:
    page = await fetch_thread_page(slack, Permalink(channel, reply_ts, None), size=10)
    if page.root_ts != root_ts:
        return CheckStatus.WARNING, (
            "Slack did not name a reply's thread. For a link without thread_ts, "
            "the agent gets only the reply."
        )
    return CheckStatus.OK, "A link to a reply leads to its thread."


async def check_backfill(slack: SlackClient, channel: str, root_ts: str) -> tuple[CheckStatus, str]:
    info = (await slack.call_read("conversations.info", channel=channel))["channel"]
    team_ids = {info.get("context_team_id"), *(info.get("shared_team_ids") or ())}
    for client in slack.list_workspace_clients():
        if (not client.team_id or client.team_id in team_ids) and not await _is_listed(client, channel):
            return CheckStatus.FAILED, (
                f"users.conversations does not list {channel} in {client.team_id or 'the workspace'}. "
                "After an outage, the bot would miss its messages."
            )
    page = await slack.call_read(
        "conversations.history", channel=channel, latest=root_ts, inclusive=True, limit=1
    )
    if not any(root["ts"] == root_ts and root.get("latest_reply") for root in page["messages"]):
        return CheckStatus.FAILED, (
            "History has no latest_reply for a thread. After an outage, the bot would miss replies."
        )
    return CheckStatus.OK, "The channel is listed, and its history shows a thread's latest reply."


async def check_roles(slack: SlackClient) -> tuple[CheckStatus, str]:
    """Compare `users.info` with the first page of each workspace's `users.list`."""
    roles_by_user: defaultdict[str, dict[str | None, bool]] = defaultdict(dict)
    for client in slack.list_workspace_clients():
        for member in (await client.call_read("users.list", limit=_USER_PAGE_SIZE))["members"]:
            roles_by_user[member["id"]][client.team_id] = bool(member.get("is_admin"))
    user_ids = [user_id for user_id, roles in roles_by_user.items() if len(set(roles.values())) > 1]
    if not user_ids:
        return CheckStatus.SKIPPED, "Nobody was found who is an admin in only some of their workspaces."
    for user_id in user_ids[:_MAX_COMPARED_USERS]:
        user = (await slack.call_read("users.info", user=user_id))["user"]
        if user.get("is_admin") and roles_by_user[user_id].get(user.get("team_id")) is False:
            return CheckStatus.FAILED, (
                f"users.info reports {user_id} as an admin of {user['team_id']}, but users.list does not. "
                "The bot would give them admin rights there."
            )
    return CheckStatus.OK, "A person's admin role is reported for each workspace separately."


async def _is_listed(slack: SlackClient, channel: str) -> bool:
    types = "public_channel,private_channel,mpim"
    async with aclosing(slack.iterate_pages("users.conversations", "channels", types=types)) as channels:
        async for info in channels:
            if info["id"] == channel:
                return True
    return False
