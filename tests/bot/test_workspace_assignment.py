"""In an org, which workspace a thread or a request belongs to, and so whose admins and rate limits apply."""

import asyncio
import math
import time

import pytest

from storage.records import Thread
from tests.bot.grid_helpers import IN_T3, install_in_two_workspaces
from tests.helpers import echo_messages, wait_for_fault, wait_for_reply


@pytest.fixture
def slack(slack):
    return install_in_two_workspaces(slack)


async def list_team_ids(harness):
    return [row.team_id for row in await harness.get_rows(Thread)]


async def can_delete(harness, root, user):
    return bool((await harness.run_command(f"delete {harness.slack.get_permalink(root)}", user)).buttons)


async def test_an_earlier_reply_does_not_decide_the_workspace(harness):
    root = await harness.send_message("topic", user="W3", channel="CBOTH")
    await harness.send_message("aside", user="U1", thread=root)
    await harness.mention_bot("merger", user="W3", thread=root)
    assert (await list_team_ids(harness), await can_delete(harness, root, "UADMIN")) == (["T3"], False)


@pytest.mark.parametrize("is_dm", [False, True])
async def test_a_backfilled_thread_belongs_to_its_authors_workspace(harness, slack, is_dm):
    channel = slack.get_dm("W3") if is_dm else slack.channels["CBOTH"]
    channel.teams = ["T1", "T3"]
    root = await slack.send_message("<@UBOT> merger", user="W3", channel=channel.id, deliver=False)
    await harness.service.app.db.run(lambda tx: tx.backfills.add_for_workspace(time.time() - 60))
    await harness.wait_until_idle()
    assert (await list_team_ids(harness), await can_delete(harness, root, "UADMIN")) == (["T3"], False)


async def test_an_idle_thread_of_a_removed_workspace_moves_at_its_next_turn(harness, slack):
    root = await harness.mention_bot(user="W3", channel="CBOTH")
    slack.set_user_teams("U2", "T1", "T3")
    await slack.change_granted_teams("T1")
    await harness.wait_until_idle()
    assert not await can_delete(harness, root, "U2")
    assert all("team_id" in call.args for call in slack.get_calls("users.list"))
    await harness.mention_bot(user="U2", thread=root)
    assert (await list_team_ids(harness), await can_delete(harness, root, "UADMIN")) == (["T1"], True)


async def test_a_reset_skips_a_thread_that_has_moved_to_another_workspace(harness, slack):
    root = await harness.mention_bot(user="W3", channel="CBOTH")
    await slack.change_granted_teams("T1")
    await harness.wait_until_idle()
    await harness.mention_bot(thread=root)
    await slack.change_granted_teams("T1", "T3")
    await harness.wait_until_idle()
    assert not (await harness.run_command("reset all", "WADMIN", channel="C3")).buttons


async def test_a_reset_of_the_org_is_confirmed_only_by_an_org_admin(harness, slack):
    await harness.mention_bot()
    slack.users["WADMIN"]["enterprise_user"]["is_admin"] = True
    preview = await harness.run_command("reset all", "WADMIN", channel="C3")
    slack.users["WADMIN"]["enterprise_user"]["is_admin"] = False
    await harness.click_button(preview, "Reset", "WADMIN")
    assert len(harness.console.sessions) == 1


async def test_a_command_in_a_newly_added_workspace_needs_an_admin_of_it(unstarted_harness, slack):
    harness, slack.granted_teams = unstarted_harness, ["T1"]
    slack.set_user_teams("UADMIN", "T1", "T3")
    slack.channels["C3"].members.add("UADMIN")
    await harness.start()
    slack.granted_teams = ["T1", "T3"]
    await harness.mention_bot("!use helpdesk", user="UADMIN", channel="C3")
    assert not await harness.service.app.db.run(lambda tx: tx.channels.get_agent("C3"))


async def test_a_rate_limit_in_one_workspace_does_not_block_reads_in_another(harness, slack):
    harness.set_script(echo_messages)
    roots = [await harness.mention_bot("printer"), await harness.mention_bot("merger", **IN_T3)]
    fault = slack.inject_error(
        "conversations.replies", 429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "600"}
    )
    await slack.send_message(f"<@UBOT> see <{slack.get_permalink(roots[0])}>")
    await wait_for_fault(fault)
    root = await slack.send_message(f"<@UBOT> see <{slack.get_permalink(roots[1])}>", **IN_T3)
    await wait_for_reply(slack, root, "Re: see")
    assert any("Re: merger" in prompt for prompt in harness.get_prompts())


async def test_the_stop_button_does_not_read_the_workspaces_again(harness, slack):
    harness.set_script(lambda turn: turn.call_tool("lookup", until=asyncio.Event()))
    root = await slack.send_message("<@UBOT> hi", **IN_T3)
    await harness.console.wait_until(lambda: harness.console.turns)
    await slack.wait_until(lambda: slack.get_status(root) == "processing")
    # This would block the stop, and only delays the periodic read.
    slack.block_calls("auth.teams.list", times=math.inf)
    await slack.press_stop("C3", root, "W3")
    await harness.wait_until_idle()
    assert slack.get_status(root) == "active"
