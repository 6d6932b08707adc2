"""Runs that the bot did not start, or that continue on the Console while the bot is busy."""

import math

import pytest

from storage.records import Spend
from tests.bot.approval_helpers import create_approval_card
from tests.helpers import wait_for_fault, wait_for_reply


async def start_reminder_with_approval(harness, second_participant=None):
    @harness.set_script
    async def remind(turn):
        if turn.input == "REMINDER":
            turn.add_cost(2)
            await turn.request_approval("wipe")
        await turn.emit_text("ok")

    root = await harness.mention_bot("in an hour, wipe it")
    if second_participant:
        await harness.mention_bot("thanks", thread=root, user=second_participant)
    session = harness.get_session(root)
    harness.console.run_reminder(session.id, "REMINDER")
    await harness.console.wait_until(lambda: session.pending_actions and not session.busy)
    return root


async def request_wipe(turn):
    await turn.request_approval("wipe")


async def wait_for_card(harness, root, expected_text=""):
    await harness.slack.wait_until(
        lambda: (card := harness.find_card(root, "Deny")) and expected_text in card.content
    )
    await harness.wait_until_idle()
    return harness.find_card(root, "Deny")


@pytest.mark.parametrize("settings", [{}, {"bot_self_approval": False, "bot_approvers": "U1,U2,UADMIN"}])
async def test_a_reminder_does_not_belong_to_the_last_requester(unstarted_harness, settings):
    harness = unstarted_harness
    await harness.start(**settings)
    card = await wait_for_card(harness, await start_reminder_with_approval(harness, "U2"))
    for participant in ("U1", "U2"):
        await harness.click_button(card, "Approve", participant)
    assert not harness.console.tool_runs

    await harness.click_button(card, "Approve", "UADMIN")
    assert len(harness.console.tool_runs) == 1
    assert [(row.user_id, row.usd) for row in await harness.get_rows(Spend)] == [("U1", 2)]


async def test_a_message_during_a_reminders_pause_does_not_change_the_requester(
    unstarted_harness,
):
    harness = unstarted_harness
    await harness.start(timing={"poll_interval": 1e9})
    root = await start_reminder_with_approval(harness)
    await harness.mention_bot("hello", thread=root, user="U2")
    await harness.click_button(harness.find_card(root, "Deny"), "Approve", "U2")
    assert not harness.console.tool_runs

    await harness.click_button(harness.find_card(root, "Deny"), "Deny", "U1")
    assert "hello" in harness.get_prompts()[-1]


async def test_an_old_stop_does_not_cancel_a_later_reminder(harness):
    harness.set_script(request_wipe)
    root = await harness.mention_bot()
    await harness.send_message("!stop", thread=root)
    harness.console.run_reminder(harness.get_session(root).id, "REMINDER")
    await harness.click_button(await wait_for_card(harness, root), "Approve")
    assert len(harness.console.tool_runs) == 1


@pytest.mark.parametrize("pause", ["approval", "budget"])
async def test_a_pause_that_ends_while_its_text_is_being_posted_loses_no_answer(any_backend_harness, pause):
    harness = any_backend_harness

    @harness.set_script
    async def pause_turn(turn):
        await turn.emit_text("One moment.")
        turn.add_cost(6 if pause == "budget" else 0)
        await (turn.check_budget() if pause == "budget" else turn.request_approval("wipe"))
        await turn.emit_text("The end.")

    fault = harness.slack.block_calls("chat.*", where=lambda call: "metadata" in call.args)
    root = await harness.slack.send_message("<@UBOT> hi")
    await fault.triggered.wait()
    session = harness.get_session(root)
    if pause == "budget":
        harness.console.raise_budget_in_dashboard(session.id, 20)
    else:
        harness.console.resolve_in_dashboard(session.pending_actions[0].id, {"decision": "allow"})
    await harness.console.wait_until(lambda: not session.open_turn)
    fault.release()
    await harness.wait_until_idle()
    assert harness.get_replies(root) == ["One moment.", "The end."]


async def test_decisions_can_alternate_between_the_dashboard_and_slack(any_backend_harness):
    harness = any_backend_harness

    @harness.set_script
    async def request_three_approvals(turn):
        for number in range(3):
            await turn.request_approval(f"tool{number}")
        await turn.emit_text("The end.")

    root = await harness.mention_bot()
    session = harness.get_session(root)
    harness.console.resolve_in_dashboard(session.pending_actions[0].id, {"decision": "allow"})
    await harness.click_button(await wait_for_card(harness, root, "tool1"), "Approve")
    harness.console.resolve_in_dashboard(session.pending_actions[0].id, {"decision": "allow"})
    await harness.slack.wait_until(lambda: "The end." in harness.get_replies(root))
    await harness.wait_until_idle()
    assert len([text for text in harness.get_replies(root) if text]) == 4


async def test_an_action_that_the_console_opens_again_gets_a_new_card(harness):
    harness.set_script(request_wipe)
    root = await harness.mention_bot()
    session = harness.get_session(root)
    action = session.pending_actions.pop()
    await harness.send_message("hello?", thread=root)
    assert not harness.find_card(root, "Deny")
    session.pending_actions.append(action)
    harness.console.touch(session)
    await harness.click_button(await wait_for_card(harness, root), "Approve")
    assert harness.console.tool_runs[0][0] == "wipe"


async def test_an_agent_that_cancels_at_expiry_frees_the_thread(any_backend_harness):
    harness = any_backend_harness
    harness.agent.on_expiry = "cancel"
    harness.set_script(request_wipe)
    root = await harness.mention_bot()
    card = harness.find_card(root, "Deny")
    harness.console.expire_action(next(iter(harness.console.actions)))
    await harness.slack.wait_until(lambda: not card.buttons)
    harness.set_script(lambda turn: turn.emit_text("Next."))
    await harness.send_message("go on", thread=root)
    assert ("Expired" in card.content, harness.get_replies(root)[-1], harness.console.tool_runs) == (
        True,
        "Next.",
        [],
    )


async def test_a_reminder_that_was_set_long_ago_is_posted_when_it_runs(harness):
    root = await harness.mention_bot("remind me")
    run = harness.console.schedule_reminder(harness.get_session(root).id, "REMINDER")
    run.created_at -= 3600
    harness.set_script(lambda turn: turn.emit_text("It is time."))
    poll_count = len(get_schedule_polls(harness))
    await harness.console.wait_until(lambda: len(get_schedule_polls(harness)) >= poll_count + 2)
    assert harness.get_replies(root) == ["Done."]

    await harness.stop()
    harness.console.start_reminder(run)
    await harness.start()
    await harness.slack.wait_until(lambda: len(harness.get_replies(root)) == 2)
    await harness.wait_until_idle()
    assert harness.get_replies(root) == ["Done.", "It is time."]


def get_schedule_polls(harness):
    return [call for call in harness.console.get_calls("runs.list") if call.args.get("status") == "scheduled"]


async def test_a_reminder_is_found_while_the_list_of_paused_sessions_fails(harness):
    root = await harness.mention_bot()
    await create_approval_card(harness)
    fault = harness.console.inject_error("sessions.list", 500, {"error": "Failed"}, times=math.inf)
    await wait_for_fault(fault)
    harness.set_script(lambda turn: turn.emit_text("It is time."))
    harness.console.run_reminder(harness.get_session(root).id, "Remind")
    await wait_for_reply(harness.slack, root, "It is time.")
