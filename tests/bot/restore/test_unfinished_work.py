"""A restored database finds the work that was running or paused, and completes it once."""

import pytest

from tests.backups import create_backup_file, restore_backup_file
from tests.bot.restore.helpers import capture_state, run_refund_agent
from tests.helpers import (
    echo_messages,
    get_submitted_texts,
    wait_for_fault,
    wait_for_reply,
)


async def test_a_turn_that_was_running_in_the_backup_keeps_each_of_its_answers(
    harness, create_backup, release_event
):
    @harness.set_script
    async def wait_then_refund(turn):
        await turn.call_tool("lookup", until=release_event)
        await run_refund_agent(turn)

    root = await harness.slack.send_message("<@UBOT> refund it")
    await harness.console.wait_until(lambda: harness.console.tool_runs)
    restore_backup = await create_backup()
    release_event.set()
    await harness.wait_until_idle()
    await harness.click_button(harness.find_card(root, "Approve"), "Approve")
    expected = capture_state(harness)

    await restore_backup()

    assert capture_state(harness) == expected


async def test_a_click_and_a_stop_reach_work_that_the_backup_lacks(harness, tmp_path):
    roots = [await harness.mention_bot("before") for _ in range(2)]
    backup = create_backup_file(harness.database_url, tmp_path, is_quick=True)
    for root in roots:
        await harness.send_message("refund it", thread=root)
    await harness.stop()
    restore_backup_file(backup, harness.database_url, is_quick=True)
    await harness.start()

    await harness.click_button(harness.find_card(roots[0], "Approve"), "Approve")
    await harness.send_message("!stop", thread=roots[1])

    assert [harness.get_replies(root)[-1] for root in roots] == ["Re: refund it", "<@U1> stopped the agent."]
    assert not harness.find_card(roots[1], "Approve")


@pytest.mark.parametrize("is_new_thread", [False, True], ids=["known thread", "new thread"])
async def test_a_message_that_precedes_the_backfill_does_not_hide_an_undelivered_answer(
    harness, tmp_path, release_event, is_new_thread
):
    root = None if is_new_thread else await harness.mention_bot("before")
    backup = create_backup_file(harness.database_url, tmp_path, is_quick=True)

    @harness.set_script
    async def wait_in_tool(turn):
        await turn.call_tool("search", until=release_event)
        await echo_messages(turn)

    message = await harness.slack.send_message("<@UBOT> find it", thread=root)
    await harness.console.wait_until(lambda: "search" in dict(harness.console.tool_runs))
    await harness.stop()
    release_event.set()
    await harness.console.wait_until(lambda: harness.console.turns[-1].ended_at)
    restore_backup_file(backup, harness.database_url, is_quick=True)
    backfill = harness.slack.block_calls("users.conversations")
    await harness.start()

    await harness.slack.send_message("after", thread=root or message)
    await wait_for_reply(harness.slack, root or message, "Re: after")
    backfill.release()
    await harness.wait_until_idle()

    assert harness.get_replies(root or message)[-2:] == ["Re: find it", "Re: after"]
    assert get_submitted_texts(harness).count("find it") == 1


async def test_stop_cancels_work_that_neither_the_backup_nor_the_event_log_has(
    harness, create_backup, release_event
):
    restore_backup = await create_backup()
    harness.console.log_events = False

    @harness.set_script
    async def hang_in_first_turn(turn):
        if len(turn.session.turns) == 1:
            await turn.call_tool("search", until=release_event)
        await echo_messages(turn)

    root = await harness.slack.send_message("<@UBOT> hang")
    await harness.console.wait_until(lambda: harness.console.tool_runs)
    await restore_backup(waits=False)

    await harness.slack.send_message("<@UBOT> !stop", thread=root)
    await harness.console.wait_until(lambda: harness.console.turns[0].ended_at)
    await harness.mention_bot("after", thread=root)
    await wait_for_reply(harness.slack, root, "Re: after")

    assert get_submitted_texts(harness) == ["hang", "after"]


async def test_a_card_is_closed_if_its_action_ends_during_verification(harness, create_backup):
    restore_backup = await create_backup()
    root = await harness.mention_bot("refund it")
    [action] = harness.get_session(root).pending_actions
    await harness.stop()
    call_name = "runs.list" if harness.console.api_version == 4 else "events.list"
    turn_listing = harness.console.block_calls(call_name, where=lambda call: call.args.get("session_id"))
    await restore_backup(waits=False)
    await wait_for_fault(turn_listing)

    harness.console.resolve_in_dashboard(action.id, {"decision": "deny"})
    turn_listing.release()
    await harness.wait_until_idle()

    assert harness.find_card(root, "Approve") is None


@pytest.mark.parametrize("backend_name", ["v3"])
@pytest.mark.parametrize("is_new_thread", [False, True], ids=["known thread", "new thread"])
async def test_a_run_whose_prompt_is_not_logged_is_not_repeated(
    harness, create_backup, release_event, is_new_thread
):
    """The restored bot would put both messages into one turn, whose idempotency key is unused."""
    console, restore_backup = harness.console, await create_backup()
    console.log_events = not is_new_thread
    root = await harness.mention_bot("before")
    restore_backup = restore_backup if is_new_thread else await create_backup()
    console.log_events = False

    @harness.set_script
    async def wait_in_tool(turn):
        await turn.call_tool("search", until=release_event)
        await echo_messages(turn)

    await harness.slack.send_message("<@UBOT> overtaken", thread=root, deliver=False)
    await harness.slack.send_message("<@UBOT> find it", thread=root)
    await console.wait_until(lambda: "search" in dict(console.tool_runs))
    await harness.stop()
    console.log_events = True
    release_event.set()
    await console.wait_until(lambda: console.turns[-1].ended_at)

    await restore_backup()

    assert get_submitted_texts(harness) == ["before", "find it"]
    answers = [text for text in harness.get_replies(root) if text.startswith("Re:")]
    assert answers == ["Re: before", "Re: find it"]
    assert harness.find_card(root, "Run it")


@pytest.mark.parametrize("backend_name", ["v3"])
async def test_the_rest_of_an_unlogged_turn_is_not_repeated(harness, create_backup):
    root = await harness.mention_bot("refund it")
    await harness.send_message("one", thread=root)
    restore_backup = await create_backup()
    await harness.send_message("two", thread=root)
    harness.console.log_events = False
    await harness.click_button(harness.find_card(root, "Approve"), "Approve")
    harness.slack.discard_message(harness.slack.get_bot_replies(root)[-1])
    harness.console.log_events = True
    backfill = harness.slack.block_calls("users.conversations")

    await restore_backup(waits=False)
    await harness.slack.wait_until(lambda: harness.find_card(root, "Run it"))
    backfill.release()
    await harness.wait_until_idle()

    assert get_submitted_texts(harness) == ["refund it", "one", "two"]
