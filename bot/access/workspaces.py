"""Selects the workspace that a thread or a request belongs to, and so whose admins have rights over it."""

from bot.runtime.installation import Installation


async def select_workspace(installation: Installation, channel_id: str, user_id: str, team_id: str) -> str:
    """Return a granted workspace of the channel: one that `user_id` is in, and preferably `team_id`.

    An event from a channel in several workspaces can name any of them, or none that this process knows.
    """
    if not installation.identity.is_org_install:
        return installation.identity.team_id
    user = await installation.directory.get_user(user_id)
    if team_id not in installation.team_ids:
        await installation.slack.load_workspaces()
    elif team_id in user.team_ids:
        return team_id
    channel = await installation.directory.get_channel(channel_id)
    candidates = installation.team_ids & (user.team_ids if channel.is_dm else channel.team_ids)
    candidates = candidates & user.team_ids or candidates
    preferred_ids = (each for each in (team_id, user.team_id) if each in candidates)
    return next(preferred_ids, min(candidates, default=team_id))
