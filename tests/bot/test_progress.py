"""The stream, its task cards and the thread's status show what the agent is doing and has done."""

import asyncio
from functools import partialmethod

import pytest

from bot.slack.live import LiveReply
from bot.slack.status_indicator import StatusIndicator
from bot.testing.slack.api import streams
from bot.testing.slack.wire import SlackError
from tests.helpers import inject_slack_error

SET_STATUS = "agents.sessions.setStatus"


def get_blocks(harness, root):
    return [block for reply in harness.slack.get_bot_replies(root) for block in reply.displayed_blocks]


def get_cards(harness, root):
    cards = (block for block in get_blocks(harness, root) if block["type"] == "task_card")
    return [(card["title"], card["status"]) for card in cards]


def get_layout(harness, root):
    blocks = (block for block in get_blocks(harness, root) if block["type"] in ("markdown", "task_card"))
    return [block.get("title") or block["text"].strip() for block in blocks]


async def start_second_tool(harness, release_event, text="", result=None):
    """Return the root message, once `lookup` is displayed as complete and `search` as in progress."""

    @harness.set_script
    async def call_tools(turn):
        await turn.emit_text(text)
        await turn.call_tool("lookup")
        await turn.call_tool("search", until=release_event)
        await turn.emit_text(" Found it.")
        return result

    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(
        lambda: get_cards(harness, root) == [("lookup", "complete"), ("search", "in_progress")]
    )
    return root


async def test_progress_continues_after_a_refused_stop(harness, release_event):
    finish_event = asyncio.Event()

    @harness.set_script
    async def continue_working(turn):
        await turn.emit_text("Checking.")
        await release_event.wait()
        await turn.emit_text(" Still checking.")
        await turn.call_tool("search", until=finish_event)

    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: harness.get_replies(root))
    await harness.slack.press_stop("C1", root, user="U2")
    await harness.slack.wait_until(lambda: harness.get_private_messages("U2"))
    release_event.set()
    await harness.slack.wait_until(lambda: get_cards(harness, root) == [("search", "in_progress")])
    assert harness.slack.get_status(root) == "processing"
    finish_event.set()
    await harness.wait_until_idle()
    assert get_layout(harness, root) == ["Checking.", "Still checking.", "search"]


@pytest.mark.parametrize("text", ["", "Looking."])
@pytest.mark.parametrize("uses_button", [True, False], ids=["button", "command"])
async def test_cards_remain_after_a_stop(harness, release_event, text, uses_button):
    root = await start_second_tool(harness, release_event, text)
    await (
        harness.slack.press_stop("C1", root)
        if uses_button
        else harness.slack.send_message("!stop", thread=root)
    )
    await harness.wait_until_idle()
    assert get_cards(harness, root) == [("lookup", "complete"), ("search", "error")]
    assert harness.slack.get_bot_replies(root)[0].markdown == text


@pytest.mark.parametrize("text", ["", "Looking."])
async def test_cards_remain_after_an_expiry(harness, release_event, text):
    root = await start_second_tool(harness, release_event, text)
    harness.slack.expire_stream(harness.slack.get_bot_replies(root)[0].ts)
    release_event.set()
    await harness.wait_until_idle()
    cards = get_cards(harness, root)
    assert (cards[0], cards[-1]) == (("lookup", "complete"), ("search", "complete"))


async def test_expired_stream_without_text_continues_in_a_new_message(harness, release_event):
    finish_event = asyncio.Event()

    @harness.set_script
    async def call_tools(turn):
        await turn.call_tool("lookup", until=release_event)
        await turn.call_tool("search", until=finish_event)

    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: get_cards(harness, root))
    harness.slack.expire_stream(harness.slack.get_bot_replies(root)[0].ts)
    release_event.set()
    await harness.slack.wait_until(lambda: get_cards(harness, root)[-1] == ("search", "in_progress"))
    assert (len(harness.slack.get_bot_replies(root)), harness.slack.get_status(root)) == (2, "processing")
    finish_event.set()
    await harness.wait_until_idle()
    assert get_cards(harness, root)[-2:] == [("lookup", "complete"), ("search", "complete")]


@pytest.mark.parametrize("failure", [None, "lost response", "refused update"])
async def test_cards_remain_when_the_result_replaces_the_deltas(harness, release_event, failure):
    root = await start_second_tool(harness, release_event, "Looking.", result="The answer is 4.")
    if failure == "lost response":
        harness.slack.drop_connection("chat.stopStream", after=True)
    elif failure:
        inject_slack_error(harness.slack, "chat.update", "edit_window_closed")
    release_event.set()
    await harness.wait_until_idle()
    assert get_layout(harness, root) == ["lookup", "search", "The answer is 4."]
    assert {status for _, status in get_cards(harness, root)} == {"complete"}


async def test_card_is_not_placed_inside_a_sentence(harness, release_event, monkeypatch):
    event_received, add_task = asyncio.Event(), LiveReply.add_task

    def record_event(self, *arguments):
        add_task(self, *arguments)
        event_received.set()

    monkeypatch.setattr(LiveReply, "add_task", record_event)

    @harness.set_script
    async def answer_after_tool(turn):
        # The bot subscribes to events only after a pause, so this call is reported after the first word.
        await turn.call_tool("read_contracts")
        await turn.emit_text("I")
        await event_received.wait()
        await turn.emit_text(" have read")
        await release_event.wait()
        await turn.emit_text(" the contracts.\n\nThey are valid.")

    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: harness.get_replies(root) == ["I have read"])
    release_event.set()
    await harness.wait_until_idle()
    assert get_layout(harness, root) == ["I have read the contracts.", "read_contracts", "They are valid."]


async def test_running_tool_is_displayed_after_text_without_final_punctuation(harness, release_event):
    root = await start_second_tool(harness, release_event, "Let me check")
    assert get_layout(harness, root) == ["Let me check", "lookup", "search"]


async def test_status_is_refreshed_before_it_expires(harness, release_event, monkeypatch):
    monkeypatch.setattr(
        StatusIndicator, "__init__", partialmethod(StatusIndicator.__init__, refresh_interval=0.05)
    )
    harness.set_script(lambda turn: release_event.wait())
    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: harness.slack.get_status(root) == "processing")
    harness.slack.drop_connection(SET_STATUS)
    harness.slack.sessions["C1", root.ts].set_at -= 3_601
    assert harness.slack.get_status(root) == "active"

    await harness.slack.wait_until(lambda: harness.slack.get_status(root) == "processing")
    await harness.slack.press_stop("C1", root)
    await harness.wait_until_idle()
    assert harness.slack.get_status(root) == "active"


@pytest.mark.parametrize("has_quota", [True, False], ids=["late status call", "no status call"])
async def test_title_is_set_when_the_stream_starts_first(harness, release_event, has_quota):
    status_call = harness.slack.block_calls(SET_STATUS)
    while not has_quota and harness.service.app.installation.slack.rate_limiter.reserve_calls(SET_STATUS):
        pass

    @harness.set_script
    async def stream_answer(turn):
        await turn.emit_text("Checking.")
        await release_event.wait()

    root = await harness.slack.send_message("<@UBOT> my vpn is down")
    await harness.slack.wait_until(lambda: harness.get_replies(root))
    status_call.release()
    release_event.set()
    await harness.wait_until_idle()
    assert harness.slack.get_title(root) == "my vpn is down"


async def test_later_turn_keeps_the_existing_title(harness):
    root = await harness.mention_bot("my vpn is down")
    await harness.mention_bot("and my wifi", thread=root)
    assert (harness.slack.get_title(root), harness.slack.get_calls("agents.sessions.rename")) == (
        "my vpn is down",
        [],
    )


async def test_fake_slack_accepts_a_pending_task_only_in_a_plan(slack):
    root = await slack.send_message("hi", channel="D1", deliver=False)
    chunk = {"type": "task_update", "id": "t1", "title": "Search", "status": "pending"}
    arguments = {"channel": "D1", "thread_ts": root.ts, "chunks": [chunk]}
    with pytest.raises(SlackError, match="invalid_chunks"):
        streams.start_stream(slack, arguments)
    assert streams.start_stream(slack, arguments | {"task_display_mode": "plan"})["ts"] in slack.live_streams
