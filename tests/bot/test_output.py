"""The agent's answer appears in the thread complete, exactly once, and without unwanted mentions."""

import asyncio
import random
import re

import pytest

from bot.slack.live import MAX_ANSWER_LENGTH
from bot.slack.markdown import WORD_JOINER
from tests.helpers import inject_slack_error

FENCE = "```sh\n" + "# tidy\na * b && c < d\n" * 700 + "```"
TABLE = "| a | b |\n|---|---|\n" + "".join(f"| row{n} | |\n" for n in range(1500))


def generate_prose(size, seed=0):
    generator, paragraphs = random.Random(seed), []
    while sum(map(len, paragraphs)) < size:
        words = ["注意", "مرحبا", "👩‍💻", "disk", "**bold**", f"w{len(paragraphs)}"]
        paragraphs.append(" ".join(generator.choices(words, k=generator.randint(5, 120))))
    return "\n\n".join(paragraphs)


def get_answer_pieces(harness, root):
    return [reply.markdown for reply in harness.slack.get_bot_replies(root) if reply.markdown]


def build_error(error):
    return {"ok": False, "error": error}


async def start_two_part_reply(
    harness, release_event, first="Checking. ", second="Disk is full.", **message_fields
):
    """Return the root message once `first` is displayed."""

    @harness.set_script
    async def answer_in_two_parts(turn):
        await turn.emit_text(first)
        await release_event.wait()
        await turn.emit_text(second)

    root = await harness.slack.send_message("<@UBOT> hi", **message_fields)
    await harness.slack.wait_until(lambda: harness.get_replies(root))
    return root


async def test_stream_starts_before_the_run_ends_and_names_the_requester(harness, release_event):
    root = await start_two_part_reply(
        harness, release_event, team=None, files=[harness.slack.add_file("a.txt", b"a")]
    )
    [reply] = harness.slack.get_bot_replies(root)
    assert (reply.streaming, reply.content, harness.slack.get_status(root)) == (
        True,
        "Checking.",
        "processing",
    )
    start = harness.slack.get_calls("chat.startStream")[0].args
    assert (start["recipient_user_id"], start["recipient_team_id"]) == ("U1", "T1")

    release_event.set()
    await harness.wait_until_idle()
    assert (reply.streaming, harness.get_replies(root)) == (False, ["Checking. Disk is full."])


async def test_a_stream_that_will_not_start_falls_back_to_a_post_and_one_edit(harness, release_event):
    inject_slack_error(harness.slack, "chat.startStream", "not_allowed")
    root = await start_two_part_reply(harness, release_event)
    assert harness.get_replies(root) == ["Checking. …"]
    release_event.set()
    await harness.wait_until_idle()
    assert (harness.get_replies(root), len(harness.slack.get_calls("chat.update"))) == (
        ["Checking. Disk is full."],
        1,
    )


@pytest.mark.parametrize("call", ["chat.startStream", "chat.appendStream", "chat.stopStream"])
@pytest.mark.parametrize("after", [False, True], ids=["lost", "took effect"])
async def test_stream_call_without_a_response_neither_loses_nor_repeats_text(harness, call, after):
    fault = harness.slack.drop_connection(call, after=after)

    @harness.set_script
    async def answer_in_three_parts(turn):
        await turn.emit_text("One. ")
        await harness.slack.wait_until(lambda: harness.slack.get_calls("chat.startStream"))
        await turn.emit_text("Two. ")
        if call == "chat.appendStream":
            await fault.triggered.wait()
        await turn.emit_text("Three.")

    root = await harness.mention_bot()
    assert fault.triggered.is_set()
    assert (harness.get_replies(root), harness.slack.live_streams, harness.slack.get_status(root)) == (
        ["One. Two. Three."],
        {},
        "active",
    )


async def test_expired_stream_continues_in_a_new_message(harness, release_event):
    @harness.set_script
    async def pause_mid_answer(turn):
        await turn.emit_text("Checking. ")
        await release_event.wait()
        await turn.emit_text("Disk is")
        await harness.slack.wait_until(lambda: len(harness.slack.get_calls("chat.startStream")) == 2)
        await turn.emit_text(" full.")

    root = await harness.slack.send_message("<@UBOT> hi")
    harness.slack.expire_stream(
        next(iter(await harness.slack.wait_until(lambda: harness.slack.live_streams)))
    )
    release_event.set()
    await harness.wait_until_idle()
    assert [text.strip() for text in harness.get_replies(root)] == ["Checking.", "Disk is full."]


async def test_a_stream_that_expired_unnoticed_is_completed_in_place(harness, release_event):
    root = await start_two_part_reply(harness, release_event)
    harness.slack.expire_stream(harness.slack.get_bot_replies(root)[0].ts)
    release_event.set()
    await harness.wait_until_idle()
    assert " ".join(text.strip() for text in harness.get_replies(root)) == "Checking. Disk is full."


async def test_stream_rolls_over_before_expiry_and_the_status_stays_processing(
    unstarted_harness, release_event
):
    harness = unstarted_harness
    await harness.start(timing={"max_stream_duration": 0.1})
    root = await start_two_part_reply(harness, release_event, "```\nfirst\n", "second\n```")
    await harness.slack.wait_until(lambda: not harness.slack.live_streams)
    assert harness.slack.get_status(root) == "processing"
    release_event.set()
    await harness.wait_until_idle()
    assert [text.split() for text in harness.get_replies(root)] == [
        ["```", "first", "```"],
        ["```", "second", "```"],
    ]


async def test_a_long_answer_with_many_tools_and_a_file_arrives_whole(any_backend_harness):
    harness, text = any_backend_harness, generate_prose(50_000)

    @harness.set_script
    async def run_long_job(turn):
        for number in range(60):
            await turn.call_tool(f"tool{number}", {"password": "hunter2"})
        await turn.emit_reasoning("secret reasoning")
        await harness.slack.wait_until(
            lambda: any(stream.tasks for stream in harness.slack.live_streams.values())
        )
        for start in range(0, len(text), 9_001):
            calls = len(harness.slack.calls)
            await turn.emit_text(text[start : start + 9_001])
            if harness.console.api_version == 4:
                await harness.slack.wait_until(lambda: len(harness.slack.calls) > calls)  # noqa: B023
        turn.add_output_file("report.csv", "a,b")

    root = await harness.mention_bot()
    assert " ".join(get_answer_pieces(harness, root)).split() == text.split()
    assert 1 <= len(harness.slack.get_bot_replies(root)[0].tasks) <= 9
    assert not re.search("hunter2|secret reasoning", str(harness.slack.calls))
    assert [(each.name, each.content, each.thread_ts) for each in harness.slack.uploads] == [
        ("report.csv", b"a,b", root.ts)
    ]


@pytest.mark.parametrize("seed", range(4))
async def test_any_chunking_and_any_lost_call_leave_the_text_exactly_once(harness, seed):
    generator, text = random.Random(seed), generate_prose(35_000, seed)
    for method in ("chat.postMessage", "chat.stopStream", "chat.update"):
        harness.slack.drop_connection(
            method, after=generator.random() < 0.6, where=lambda _: generator.random() < 0.5, times=2
        )

    @harness.set_script
    async def stream_random_chunks(turn):
        rest = text
        while rest:
            size = generator.choice([1, 7, 300, 5000])
            await turn.emit_text(rest[:size])
            rest = rest[size:]

    root = await harness.mention_bot()
    assert " ".join(get_answer_pieces(harness, root)).split() == text.split()
    assert not harness.slack.live_streams


async def test_fences_and_tables_are_carried_across_messages(any_backend_harness):
    any_backend_harness.set_script(lambda turn: turn.emit_text(f"**注意。**次へ\n\n{FENCE}\n\n{TABLE}"))
    pieces = get_answer_pieces(any_backend_harness, await any_backend_harness.mention_bot())

    assert pieces[0].startswith(f"**注意。{WORD_JOINER}**次へ")
    assert all(piece.count("```") % 2 == 0 for piece in pieces)
    assert (
        sum(
            piece.count("# tidy\na * b && c < d") + piece.rstrip("`\n").endswith("# tidy") for piece in pieces
        )
        == 700
    )
    assert all("| a | b |" in piece for piece in pieces if "| row" in piece)
    assert re.findall(r"row(\d+)", "".join(pieces)) == [str(n) for n in range(1500)]


async def test_refused_blocks_fall_back_to_plain_text(harness):
    for method in ("chat.startStream", "chat.postMessage"):
        harness.slack.inject_error(
            method,
            200,
            build_error("invalid_blocks"),
            times=99,
            where=lambda call: "text" not in call.args or "blocks" in call.args,
        )
    text = generate_prose(9_000) + " <!here> a<b"
    harness.set_script(lambda turn: turn.emit_text(text))
    replies = harness.get_replies(await harness.mention_bot())
    assert " ".join(replies).split()[:-2] == text.split()[:-2]
    assert (replies[-1].endswith("a&lt;b"), harness.slack.notified_mentions) == (True, [])


async def test_the_runs_text_replaces_deltas_that_differed(harness, release_event):
    @harness.set_script
    async def return_different_text(turn):
        await turn.emit_text("Let me check. " + generate_prose(12_000))
        await harness.slack.wait_until(lambda: len(harness.slack.get_calls("chat.startStream")) == 2)
        return "The answer is 4."

    assert harness.get_replies(await harness.mention_bot()) == ["The answer is 4."]


async def test_a_huge_answer_is_a_file(any_backend_harness):
    text = generate_prose(MAX_ANSWER_LENGTH * 3)
    any_backend_harness.set_script(lambda turn: turn.emit_text(text))
    root = await any_backend_harness.mention_bot()
    assert [upload.content.decode() for upload in any_backend_harness.slack.uploads] == [text]
    assert "in the file below" in any_backend_harness.get_replies(root)[0]


async def test_answer_notifies_only_mentionable_users_and_never_unfurls(any_backend_harness):
    @any_backend_harness.set_script
    async def stream_mentions(turn):
        for delta in ("<!chan", "nel> ask <@U2> or <@U", "3> <!subteam^S1> @here https://example.com/x"):
            await turn.emit_text(delta)

    await any_backend_harness.mention_bot("ask <@U2>")
    assert (any_backend_harness.slack.notified_mentions, any_backend_harness.slack.unfurls) == (["<@U2>"], [])


@pytest.mark.parametrize(
    ("text", "note"), [("", "without saying anything"), ("The first", "cut short by the agent's length")]
)
async def test_empty_or_truncated_answer_gets_a_note(any_backend_harness, text, note):
    @any_backend_harness.set_script
    async def answer_briefly(turn):
        await turn.emit_text(text or " ")
        if text:
            turn.mark_truncated()

    [reply_text] = any_backend_harness.get_replies(await any_backend_harness.mention_bot())
    assert (reply_text.startswith(text), note in reply_text) == (True, True)


@pytest.mark.parametrize("call", ["files.upload", "files.completeUploadExternal"])
async def test_output_file_is_shared_once_even_if_the_response_is_lost(harness, call):
    @harness.set_script
    async def export_files(turn):
        turn.add_output_file("a.csv", "1")
        turn.add_output_file("a.csv", "2")

    harness.slack.drop_connection(call, after=True)
    await harness.mention_bot()
    assert [upload.content for upload in harness.slack.uploads] == [b"1", b"2"]


async def test_an_output_file_that_slack_refuses_is_named(harness):
    @harness.set_script
    async def export_files(turn):
        turn.add_output_file("a.exe", "1")

    inject_slack_error(harness.slack, "files.getUploadURLExternal", "file_type_not_allowed")
    assert "could not attach the file “a.exe”" in harness.get_replies(await harness.mention_bot())[0]


async def test_under_slacks_limits_every_answer_arrives_and_none_is_refused(harness, release_event):
    harness.slack.rate_limits = True

    @harness.set_script
    async def answer_in_two_parts(turn):
        await turn.emit_text("First, ")
        await release_event.wait()
        await turn.emit_text("then the rest.")

    channels = [harness.slack.add_channel(f"CB{n}").id for n in range(90)]
    roots = await asyncio.gather(
        *(harness.slack.send_message("<@UBOT> hi", channel=channel) for channel in channels)
    )
    await harness.slack.wait_until(
        lambda: len(harness.console.turns) == 90 and sum(map(bool, map(harness.get_replies, roots))) >= 60
    )
    release_event.set()
    await harness.wait_until_idle()

    assert [harness.get_replies(root) for root in roots] == [["First, then the rest."]] * 90
    assert harness.slack.rate_limited_count == 0
    assert not any(harness.slack.get_status(root) == "processing" for root in roots)


async def test_a_429_is_one_shared_wait_and_the_agent_is_not_rerun(harness, release_event):
    @harness.set_script
    async def answer_in_two_parts(turn):
        await turn.emit_text("First, ")
        await release_event.wait()
        await turn.emit_text("then the rest.")

    for method in ("chat.startStream", "chat.appendStream"):
        harness.slack.inject_error(method, 429, build_error("ratelimited"), {"Retry-After": "20"}, times=99)
    first = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: harness.get_replies(first))
    roots = [first, *await asyncio.gather(*(harness.slack.send_message("<@UBOT> hi") for _ in range(29)))]
    await harness.slack.wait_until(lambda: all(map(harness.get_replies, roots)))
    harness.slack.inject_error("chat.update", 429, build_error("ratelimited"), {"Retry-After": "1"})
    release_event.set()
    await harness.wait_until_idle()

    assert [harness.get_replies(root) for root in roots] == [["First, then the rest."]] * 30
    assert (len(harness.console.turns), len(harness.slack.get_calls("chat.startStream"))) == (30, 1)


async def test_answer_that_slack_refuses_is_reported_privately(harness):
    locked = build_error("restricted_action_thread_locked")
    harness.slack.inject_error(
        "chat.*", 200, locked, times=99, where=lambda call: call.args["channel"] == "C1"
    )
    await harness.mention_bot()
    assert ["thread_locked" in message.content for message in harness.slack.get_root_messages("D1")] == [True]


async def test_a_console_that_queues_the_turn_instead_of_streaming_is_followed(harness):
    harness.console.streams_responses = False
    root = await harness.mention_bot()
    assert [call.status for call in harness.console.get_calls("responses.create")] == [202]
    assert harness.get_replies(root) == ["Done."]


async def test_stream_that_uses_the_last_quota_continues_after_a_slow_start(harness, release_event):
    rate_limiter = harness.service.app.installation.slack.rate_limiter
    while rate_limiter.get_remaining_quota("chat.startStream") >= 2:
        rate_limiter.reserve_calls("chat.startStream")
    start_call = harness.slack.block_calls("chat.startStream")

    @harness.set_script
    async def continue_streaming(turn):
        await turn.emit_text("First. ")
        await start_call.triggered.wait()
        await turn.emit_text("More words. " * 20)
        await turn.emit_text("Still live.")
        start_call.release()
        await release_event.wait()

    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(
        lambda: any("Still live." in text for text in harness.get_replies(root)), 10
    )
    assert harness.slack.get_bot_replies(root)[0].streaming
    release_event.set()
    await harness.wait_until_idle()
