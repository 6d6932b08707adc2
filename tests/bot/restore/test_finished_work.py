"""A restored or empty database repeats nothing, and brings nothing deleted back."""

import pytest

from storage.records import Message
from tests.backups import create_backup_file, restore_backup_file
from tests.bot.restore.helpers import capture_state, delete_session
from tests.helpers import (
    assert_no_progress_indicators,
    get_submitted_texts,
)


@pytest.mark.parametrize("is_new_thread", [False, True], ids=["known thread", "new thread"])
async def test_finished_work_is_not_repeated(harness, create_backup, is_new_thread):
    root = None if is_new_thread else await harness.mention_bot("before")
    restore_backup = await create_backup()
    root = await harness.mention_bot("look", thread=root)
    await harness.send_message("refund it", thread=root)
    await harness.click_button(harness.find_card(root, "Approve"), "Approve")
    await harness.send_message("!budget 7", thread=root)
    expected = capture_state(harness)

    await restore_backup()

    assert capture_state(harness) == expected
    await harness.send_message("after", thread=root)
    assert harness.get_replies(root)[-1] == "Re: after"
    assert "refund" not in harness.get_prompts()[-1]
    assert len(harness.console.sessions) == 1
    assert_no_progress_indicators(harness, root)


async def test_work_that_was_waiting_in_the_backup_is_not_repeated(harness, create_backup):
    root = await harness.mention_bot("refund it")
    for text in ("one", "two"):
        await harness.send_message(text, thread=root)
    restore_backup = await create_backup()
    await harness.click_button(harness.find_card(root, "Approve"), "Approve")
    expected = capture_state(harness)

    await restore_backup()

    assert capture_state(harness) == expected
    assert get_submitted_texts(harness) == ["refund it", "one", "two"]


async def test_a_card_and_a_message_that_the_backup_lacks_are_recovered(harness, create_backup):
    root = await harness.mention_bot("before")
    restore_backup = await create_backup()
    await harness.mention_bot("refund it", thread=root, user="U2")
    await harness.mention_bot("then this", thread=root)

    await restore_backup()

    [card] = [reply for reply in harness.slack.get_bot_replies(root) if "Approve" in reply.buttons]
    await harness.click_button(card, "Approve", "U1")
    assert "refund" not in dict(harness.console.tool_runs)
    await harness.click_button(card, "Approve", "U2")
    assert get_submitted_texts(harness) == ["before", "refund it", "then this"]
    assert [text for text in harness.get_replies(root) if text != card.content] == [
        "Re: before",
        "I need an approval.",
        "Re: refund it",
        "Re: then this",
    ]


async def test_an_answer_that_finished_while_the_bot_was_down_is_posted(
    harness, create_backup, release_event
):
    restore_backup = await create_backup()

    @harness.set_script
    async def wait_in_tool(turn):
        await turn.call_tool("lookup", until=release_event)
        return "Found."

    root = await harness.slack.send_message("<@UBOT> find it")
    await harness.console.wait_until(lambda: harness.console.tool_runs)
    await harness.stop()
    release_event.set()
    await harness.console.wait_until(lambda: harness.console.turns[0].ended_at)

    await restore_backup()

    assert (harness.get_replies(root), len(harness.console.turns)) == (["Found."], 1)


async def test_a_message_that_was_stopped_stays_stopped(harness, create_backup):
    root = await harness.mention_bot("refund it")
    await harness.send_message("and this", thread=root)
    restore_backup = await create_backup()
    await harness.send_message("!stop", thread=root)
    expected = capture_state(harness)

    await restore_backup()

    assert capture_state(harness) == expected


@pytest.mark.parametrize("is_in_backup", [False, True], ids=["created later", "in the backup"])
@pytest.mark.parametrize("command", ["delete", "reset"])
async def test_a_deleted_session_is_not_recreated(harness, create_backup, command, is_in_backup):
    root = await harness.mention_bot("secret one") if is_in_backup else None
    restore_backup = await create_backup()
    root = await harness.mention_bot("secret two", thread=root)
    if command == "delete":
        await delete_session(harness, root)
    else:
        await harness.click_button(await harness.run_command("reset all", "UADMIN"), "Reset", "UADMIN")
    turn_count = len(harness.console.turns)

    await restore_backup()

    assert (len(harness.console.turns), harness.console.sessions) == (turn_count, {})
    await harness.mention_bot("fresh start", thread=root)
    assert get_submitted_texts(harness)[turn_count:] == ["fresh start"]
    assert "secret" not in harness.get_prompts()[-1]


async def test_an_empty_database_sends_no_deleted_text_as_context(harness, tmp_path):
    root = await harness.mention_bot("secret")
    await delete_session(harness, root)
    harness.database_url = f"sqlite:///{tmp_path}/empty.db"
    await harness.start()

    await harness.mention_bot("fresh start", thread=root)

    assert "secret" not in harness.get_prompts()[-1]


async def test_a_retry_by_slack_after_a_restore_is_not_run_again(harness, tmp_path):
    backup = create_backup_file(harness.database_url, tmp_path, is_quick=True)
    root = await harness.mention_bot("look")
    await harness.stop()
    restore_backup_file(backup, harness.database_url, is_quick=True)
    await harness.start()

    await harness.slack.redeliver(root)
    await harness.wait_until_idle()

    assert (harness.get_replies(root), len(harness.console.tool_runs)) == (["Re: look"], 1)


async def test_its_author_is_asked_about_a_message_that_may_have_run(harness, create_backup, backend_name):
    restore_backup = await create_backup()
    harness.console.log_events = False
    root = await harness.mention_bot("look")
    harness.slack.discard_message(harness.slack.get_bot_replies(root)[0])
    harness.console.log_events = True

    await restore_backup()

    assert len(harness.console.tool_runs) == 1
    if backend_name == "v4":
        # Its runs prove what ran, so the missing answer is posted instead.
        assert harness.get_replies(root) == ["Re: look"]
        return
    card = harness.find_card(root, "Run it")
    assert "can't tell whether" in card.content
    await harness.click_button(card, "Run it", "U2")
    assert "Only the person who wrote" in harness.get_private_messages("U2")[-1]
    action = card.blocks[-1]["elements"][0] | {"block_id": card.blocks[-1]["block_id"]}
    await harness.click_button(card, "Run it")
    await harness.slack.send_action(card, action)
    await harness.wait_until_idle()
    assert (len(harness.console.tool_runs), harness.get_replies(root)[-1], card.buttons) == (
        2,
        "Re: look",
        [],
    )


async def test_spend_that_the_backup_lacks_counts_against_the_month(harness, create_backup):
    restore_backup = await create_backup()

    @harness.set_script
    async def spend(turn):
        turn.add_cost(2)
        return "Spent."

    await harness.mention_bot()

    await restore_backup()

    assert "$2.00" in (await harness.run_command("spend")).content


async def test_a_waiting_message_follows_an_edit_or_deletion_made_while_the_bot_was_down(harness):
    root = await harness.mention_bot("refund it")
    edited, deleted = [await harness.send_message(text, thread=root) for text in ("wipe prod", "and this")]
    await harness.stop()
    harness.slack.retry_delays = ()
    await harness.slack.edit_message(edited, "wipe staging")
    await harness.slack.delete_message(deleted)
    await harness.start()

    await harness.click_button(harness.find_card(root, "Approve"), "Approve")

    assert get_submitted_texts(harness) == ["refund it", "wipe staging"]
    assert {message.state for message in await harness.get_rows(Message)} == {"done"}
