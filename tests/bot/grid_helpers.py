"""An Enterprise Grid org: T1 has the channel C1, T3 has C3, and both have CBOTH."""

from bot.testing.slack.wire import BOT_USER
from tests.helpers import echo_messages

IN_T3 = {"user": "W3", "channel": "C3"}


def install_in_two_workspaces(slack):
    slack.install_in_org("T1", "T3")
    for user in ("W3", "WADMIN", "WORG"):
        slack.add_user(user, channels=(), is_admin=user == "WADMIN")
        slack.set_user_teams(user, "T3", is_admin=user == "WORG")
    slack.team_admins = {"T1": {"UADMIN"}, "T3": {"WADMIN"}}
    slack.add_channel("C3", members=["W3", "WADMIN", "WORG", BOT_USER]).teams = ["T3"]
    slack.add_channel("CBOTH").teams = ["T1", "T3"]
    return slack


async def charge_and_echo(turn):
    turn.add_cost("0.70" if turn.session.metadata["team_id"] == "T3" else "0.20")
    await echo_messages(turn)
