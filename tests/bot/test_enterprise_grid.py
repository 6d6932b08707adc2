"""One install for an Enterprise Grid org."""

import asyncio

import pytest

from storage.records import AgentSession, Spend, Thread
from tests.bot.approval_helpers import EXPECTED_TOOL_RUNS, create_approval_card
from tests.bot.grid_helpers import IN_T3, charge_and_echo, install_in_two_workspaces
from tests.helpers import SESSION_METADATA, echo_messages, get_submitted_texts


@pytest.fixture
def slack(slack):
    return install_in_two_workspaces(slack)


@pytest.fixture
async def roots(harness):
    """One answered thread in T1 and one in T3."""
    harness.set_script(charge_and_echo)
    return await harness.mention_bot("printer"), await harness.mention_bot("merger", **IN_T3)


@pytest.mark.parametrize("http", [False, True], ids=["socket", "http"])
async def test_an_org_token_serves_answers_and_approvals_in_each_workspace(unstarted_harness, http):
    harness = unstarted_harness
    await harness.start(http=http)
    for sender in ({"user": "U1", "channel": "C1"}, IN_T3):
        root, card = await create_approval_card(harness, **sender)
        await harness.click_button(card, "Approve", sender["user"])
        assert harness.get_replies(root)[-1] == "Got allow."
    assert harness.console.tool_runs == EXPECTED_TOOL_RUNS * 2


async def test_a_channel_in_two_workspaces_has_one_thread_session_and_answer(harness):
    harness.set_script(echo_messages)
    root = await harness.mention_bot("one", channel="CBOTH")
    for envelope in root.envelopes:
        await harness.slack.deliver_event(
            envelope | {"team_id": "T3", "event_id": envelope["event_id"] + "B"}
        )
    await harness.mention_bot("two", user="W3", thread=root)
    assert harness.get_replies(root) == ["Re: one", "Re: two"]
    assert (len(await harness.get_rows(Thread)), len(harness.console.sessions)) == (1, 1)


async def test_a_workspace_is_added_without_a_restart(unstarted_harness, slack):
    harness, slack.granted_teams = unstarted_harness, ["T1"]
    await harness.start()
    harness.set_script(charge_and_echo)
    await slack.change_granted_teams("T1", "T3")
    await harness.wait_until_idle()
    assert harness.get_replies(await harness.mention_bot("one", **IN_T3)) == ["Re: one"]
    assert [row.team_id for row in await harness.get_rows(Spend)] == ["T3"]


async def test_removing_a_workspace_cancels_its_turn_and_drops_its_queue(harness, slack):
    cancelled_event = asyncio.Event()

    @harness.set_script
    async def block_until_cancelled(turn):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled_event.set()

    root = await slack.send_message("<@UBOT> one", **IN_T3)
    await harness.console.wait_until(lambda: harness.console.turns)
    await slack.send_message("<@UBOT> two", user="W3", thread=root)
    await slack.change_granted_teams("T1")
    await harness.wait_until_idle()
    assert cancelled_event.is_set()

    harness.set_script(echo_messages)
    assert harness.get_replies(await harness.mention_bot("three")) == ["Re: three"]
    await slack.change_granted_teams("T1", "T3")
    await harness.mention_bot("four", user="W3", thread=root)
    assert get_submitted_texts(harness) == ["one", "three", "four"]
    assert len(harness.console.sessions) == 2


async def test_a_turn_in_a_shared_channel_survives_the_removal_of_its_workspace(
    harness, slack, release_event
):
    @harness.set_script
    async def answer_after_release(turn):
        await release_event.wait()
        await echo_messages(turn)

    root = await slack.send_message("<@UBOT> one", user="W3", channel="CBOTH")
    await harness.console.wait_until(lambda: harness.console.turns)
    await slack.change_granted_teams("T1")

    async def is_reassigned():
        return [row.team_id for row in await harness.get_rows(Thread)] == ["T1"]

    await harness.wait_until(is_reassigned)
    release_event.set()
    await harness.wait_until_idle()
    assert harness.get_replies(root) == ["Re: one"]


@pytest.mark.parametrize("admin", ["WADMIN", "WORG"])
async def test_only_an_admin_of_the_threads_workspace_or_the_org_decides(harness, slack, admin):
    slack.set_user_teams("UADMIN", "T1", "T3")
    slack.channels["C3"].members.add("UADMIN")
    _, card = await create_approval_card(harness, **IN_T3)
    await harness.click_button(card, "Approve", "UADMIN")
    assert harness.console.tool_runs == []
    await harness.click_button(card, "Approve", admin)
    assert harness.console.tool_runs == EXPECTED_TOOL_RUNS


async def test_an_admin_has_no_commands_for_a_thread_of_another_workspace(harness, roots):
    link = f"https://acme.slack.com/archives/C3/p{roots[1].ts.replace('.', '')}"
    assert "merger" in (await harness.run_command(f"status {link}", "WADMIN", channel="C3")).content
    for command in ("status", "budget 9", "stop", "delete", "why", "reset"):
        reply = await harness.run_command(f"{command} {link}", "UADMIN")
        assert not reply.buttons, command
        assert "merger" not in reply.content and "0.70" not in reply.content, command
        assert "answered" not in reply.content.lower(), command
    assert harness.get_replies(roots[1]) == ["Re: merger"]


async def test_an_admin_cannot_set_the_agent_of_another_workspaces_channel(harness, slack):
    slack.set_user_teams("UADMIN", "T1", "T3")
    slack.channels["C3"].members.add("UADMIN")
    assert "admin" in (await harness.run_command("use helpdesk", "UADMIN", channel="C3")).content.lower()


async def test_an_admin_sees_the_spend_of_one_workspace_and_an_org_admin_all(harness, roots):
    report = (await harness.run_command("spend", "UADMIN")).content
    assert "$0.20" in report
    assert not any(each in report for each in ("0.70", "0.90", "W3", "C3"))
    assert "$0.90" in (await harness.run_command("spend", "WORG", channel="C3")).content


async def test_reset_all_ends_at_the_admins_workspace(harness, roots):
    org_metadata = SESSION_METADATA | {"enterprise_id": "E1", "bot_id": "BORG"}
    harness.console.add_session(org_metadata | {"thread_ts": "5.5"})
    orphan = harness.console.add_session(
        org_metadata | {"thread_ts": "6.6", "team_id": "T3", "channel_id": "C3"}
    )
    await harness.click_button(await harness.run_command("reset all", "UADMIN"), "Reset", "UADMIN")
    assert set(harness.console.sessions) == {harness.get_session(roots[1]).id, orphan.id}

    await harness.click_button(await harness.run_command("reset all", "WORG", channel="C3"), "Reset", "WORG")
    assert (len(harness.console.sessions), await harness.get_rows(AgentSession)) == (0, [])


async def test_a_reset_is_confirmed_with_the_role_in_its_own_workspace(harness, slack, roots):
    slack.set_user_teams("U2", "T1", "T3")
    slack.channels["C3"].members.add("U2")
    slack.team_admins["T3"].add("U2")
    await harness.start()
    await harness.click_button(await harness.run_command("reset all", "U2", channel="C3"), "Reset", "U2")
    assert list(harness.console.sessions) == [harness.get_session(roots[0]).id]


async def test_a_user_group_of_any_workspace_can_approve(unstarted_harness, slack):
    harness, slack.groups["S3"], slack.group_teams["S3"] = unstarted_harness, ["W3"], "T3"
    await harness.start(bot_approvers="S3")
    _, card = await create_approval_card(harness, channel="CBOTH")
    await harness.click_button(card, "Approve", "W3")
    assert harness.console.tool_runs == EXPECTED_TOOL_RUNS


async def test_removing_a_workspace_cancels_its_open_approval(harness, slack):
    await create_approval_card(harness, **IN_T3)
    await slack.change_granted_teams("T1")
    await harness.wait_until_idle()
    assert [row.state for row in await harness.get_rows(AgentSession)] == ["idle"]
    assert harness.console.tool_runs == []


async def test_a_workspace_install_reads_membership_from_enterprise_user_teams(unstarted_harness, slack):
    harness, slack.granted_teams = unstarted_harness, None
    slack.set_user_teams("U2", "T3", "T1")
    slack.set_user_teams("WADMIN", "T3", "T1")
    slack.channels["C1"].members.add("WADMIN")
    await harness.start()
    harness.set_script(echo_messages)
    assert harness.get_replies(await harness.mention_bot("one", user="U2")) == ["Re: one"]
    assert not (await harness.run_command("reset all", "WADMIN")).buttons
    assert (await harness.run_command("reset all", "UADMIN")).buttons
