"""The status indicator, and the hourglass reaction that replaces it."""

from tests.helpers import inject_slack_error


async def test_hourglass_replaces_the_status_without_the_agent_feature(unstarted_harness, release_event):
    harness = unstarted_harness
    harness.slack.agent_feature = False
    await harness.start()
    harness.set_script(lambda turn: turn.call_tool("slow", until=release_event))
    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: root.reactions == ["hourglass_flowing_sand"])
    release_event.set()
    await harness.wait_until_idle()
    assert root.reactions == []


async def test_status_call_in_flight_cannot_leave_a_thread_processing(harness):
    @harness.set_script
    async def crash_or_pause(turn):
        if "crash" in turn.input:
            raise RuntimeError
        await turn.request_approval("wipe")

    status_call = harness.slack.block_calls("agents.sessions.setStatus", times=2)
    crashed, paused = [await harness.slack.send_message(text, channel="D1") for text in ("crash", "pause")]
    await harness.slack.wait_until(lambda: harness.get_replies(crashed) and harness.get_replies(paused))
    status_call.release()
    await harness.wait_until_idle()
    assert (harness.slack.get_status(crashed), harness.slack.get_status(paused)) == ("active", "suspended")


async def test_a_thread_whose_status_slack_refuses_gets_the_hourglass(harness, release_event):
    inject_slack_error(harness.slack, "agents.sessions.setStatus", "not_authorized", times=99)
    harness.set_script(lambda turn: release_event.wait())
    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: root.reactions)
    await harness.send_message("!stop", thread=root)
    assert root.reactions == []


async def test_a_status_that_only_a_lost_database_knew_is_cleared(unstarted_harness, slack):
    harness = unstarted_harness
    root = await slack.send_message("<@UBOT> hi", deliver=False)
    slack.set_status(root.channel, root.ts, "processing")
    await harness.start()
    # Without spare quota, the turn itself sets no status.
    rate_limiter = harness.service.app.installation.slack.rate_limiter
    rate_limiter.block_bucket("chat.startStream", 600)
    for _ in range(50):
        rate_limiter.record_call("agents.sessions.setStatus")
    await slack.redeliver(root)
    await harness.wait_until_idle()
    assert (harness.get_replies(root), slack.get_status(root)) == (["Done."], "active")
