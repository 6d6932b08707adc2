"""With no quota for streams and edits, an answer's first paragraph is posted as a message of its own."""

import asyncio

import pytest

from tests.helpers import wait_for_fault, wait_for_reply


@pytest.fixture
def harness(harness):
    for method in ("chat.startStream", "chat.update"):
        harness.service.app.installation.slack.rate_limiter.block_bucket(method, 600)
    return harness


async def start_answer(harness):
    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: harness.get_replies(root))
    return root


async def test_the_rest_follows_as_a_second_message(harness, release_event):
    opening = "Run this:\n\n```\na\n\nb\n```\n\n1. One\n\n2. Two"

    @harness.set_script
    async def write_paragraphs(turn):
        await turn.emit_text(f"{opening}\n\nThen")
        await release_event.wait()
        await turn.emit_text(" wait.")

    root = await start_answer(harness)
    release_event.set()
    await harness.wait_until_idle()
    assert [reply.markdown for reply in harness.slack.get_bot_replies(root)] == [opening, "Then wait."]
    assert harness.slack.get_calls("chat.update") == []


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_different_final_text_waits_for_no_edit_or_deletion(harness, release_event, restarts):
    @harness.set_script
    async def write_preamble(turn):
        await turn.emit_text("Let me check.\n\nFirst the logs.")
        await turn.call_tool("lookup", until=release_event)
        return "The disk is full."

    harness.slack.block_calls("chat.update", where=lambda _: not fault.triggered.is_set())
    fault = harness.slack.block_calls("chat.delete")
    root = await start_answer(harness)
    release_event.set()
    await wait_for_reply(harness.slack, root, "The disk is full.")
    await wait_for_fault(fault)
    if restarts:
        await harness.start()
    else:
        fault.release()
    await harness.wait_until_idle()
    assert harness.get_replies(root) == ["The disk is full."]


async def test_a_stop_removes_text_that_unread_deltas_could_have_retracted(harness):
    @harness.set_script
    async def write_reasoning(turn):
        await turn.emit_text("Private plan, which is long enough.\n\nMo")
        await asyncio.Event().wait()

    root = await start_answer(harness)
    await harness.mention_bot("!stop", thread=root)
    assert "Private" not in str(harness.get_replies(root))
