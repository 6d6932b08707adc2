"""When `users.info` runs low on quota, users are read by the page."""

from tests.bot.grid_helpers import install_in_two_workspaces
from tests.helpers import wait_for_fault


async def start_prefetch(harness):
    """Return the fault that holds back the first page, which Slack has already built."""
    installation = harness.service.app.installation
    for _ in range(50):
        installation.slack.rate_limiter.record_call("users.info")
    fault = harness.slack.block_calls("users.list", after=True)
    await harness.mention_bot()
    await wait_for_fault(fault)
    return fault


async def finish_prefetch(harness, fault):
    fault.release()
    await harness.service.app.installation.directory._prefetch_task


async def test_a_page_replaces_a_lookup_but_not_a_later_change(harness, slack):
    fault = await start_prefetch(harness)
    await slack.change_user("U2", is_restricted=True)
    await finish_prefetch(harness, fault)
    replies = [harness.get_replies(await harness.mention_bot(user=user)) for user in ("U2", "U3")]
    assert list(map(bool, replies)) == [False, True]
    assert "U3" not in [call.args["user"] for call in slack.get_calls("users.info")]


async def test_a_member_of_two_workspaces_keeps_their_own(unstarted_harness, slack):
    harness = unstarted_harness
    install_in_two_workspaces(slack).set_user_teams("U2", "T1", "T3")
    await harness.start()
    await finish_prefetch(harness, await start_prefetch(harness))
    assert (await harness.service.app.installation.directory.get_user("U2")).team_id == "T1"
