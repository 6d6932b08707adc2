"""One person's many turns do not hold up another's."""

import asyncio
from collections import defaultdict

from bot.intake import limits
from bot.views import notices
from bot.worker import turn_slots
from storage.records import Request, Schedule
from tests.helpers import get_submitted_texts, wait_for_fault

# Only a wake-up can then end a wait before the test's timeout.
NO_TIMED_RETRY = {"initial_backoff": 600, "max_backoff": 600}


def block_turns(harness):
    """Each turn waits for the event at its index in `console.turns`."""
    release_events = defaultdict(asyncio.Event)

    @harness.set_script
    async def wait_for_release(turn):
        await release_events[harness.console.turns.index(turn)].wait()
        await turn.emit_text("Done.")

    return release_events


async def send_mentions(harness, count, user="U1"):
    return [await harness.slack.send_message(f"<@UBOT> from {user}", user=user) for _ in range(count)]


async def wait_for_delay_notices(harness, roots):
    await harness.slack.wait_until(lambda: all(map(harness.get_replies, roots)))


async def test_one_person_cannot_reserve_a_whole_shared_cap(unstarted_harness):
    harness = unstarted_harness
    await harness.start(bot_workspace_monthly_usd=20)
    block_turns(harness)
    roots = await send_mentions(harness, 6)
    await harness.slack.wait_until(lambda: sum(map(bool, map(harness.get_replies, roots))) >= 2)
    await send_mentions(harness, 1, "U2")
    await harness.console.wait_until(lambda: "from U2" in harness.get_prompts()[-1])
    assert len(harness.console.turns) == 3


async def test_a_freed_run_slot_goes_to_each_person_in_rotation(harness):
    harness.console.concurrency_limit, release_events = 1, block_turns(harness)
    await send_mentions(harness, 1)
    await harness.console.wait_until(lambda: harness.console.turns)
    for user, count in (("U1", 4), ("U2", 1)):
        await wait_for_delay_notices(harness, await send_mentions(harness, count, user))
    for index in range(2):
        release_events[index].set()
    # The Console's `Retry-After` is longer than this wait's timeout.
    await asyncio.wait_for(harness.console.wait_until(lambda: len(harness.console.turns) == 3), 20)
    assert "from U2" in harness.get_prompts()[2]


async def test_a_person_at_their_limit_of_turns_waits_in_order_and_blocks_nobody(
    unstarted_harness, monkeypatch
):
    monkeypatch.setattr(turn_slots, "MAX_RUNNING_PER_USER", 1)
    harness = unstarted_harness
    await harness.start(timing=NO_TIMED_RETRY)
    release_events, roots = block_turns(harness), []
    for name in ("first", "second", "third"):
        roots.append(await harness.slack.send_message(f"<@UBOT> {name}"))
        await harness.console.wait_until(lambda: harness.console.turns)
        await wait_for_delay_notices(harness, roots[1:])
    await send_mentions(harness, 1, "U2")
    await harness.console.wait_until(lambda: len(harness.console.turns) == 2)
    for index in range(4):
        release_events[index].set()
    await harness.wait_until_idle()
    assert get_submitted_texts(harness) == ["first", "from U2", "second", "third"]
    assert harness.get_replies(roots[2]) == [notices.TOO_MANY_TURNS, "Done."]


async def test_the_limit_for_a_person_counts_running_turns(harness, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_PER_USER", 2)
    block_turns(harness)
    await send_mentions(harness, 2)
    await harness.console.wait_until(lambda: len(harness.console.turns) == 2)
    await send_mentions(harness, 1)
    await harness.slack.wait_until(harness.get_private_messages)
    assert len(harness.console.turns) == 2


async def wait_for_waiters(harness, count):
    async def has_waiters():
        rows = await harness.get_rows(Schedule)
        return sum(bool(row.retry_at) and row.lease_state == "released" for row in rows) >= count

    await harness.wait_until(has_waiters)


async def test_a_freed_reservation_wakes_a_waiter_although_a_step_follows_the_turn(unstarted_harness):
    harness = unstarted_harness
    await harness.start(timing=NO_TIMED_RETRY, bot_workspace_monthly_usd=2)
    release_events = block_turns(harness)
    await send_mentions(harness, 1)
    await harness.console.wait_until(lambda: harness.console.turns)
    [thread] = await harness.get_rows(Schedule)
    await send_mentions(harness, 1, "U2")
    await wait_for_waiters(harness, 1)
    await harness.service.app.dispatcher.request_reconciliation([thread.thread_key])
    release_events[0].set()
    await harness.console.wait_until(lambda: "from U2" in harness.get_prompts()[-1])


async def test_a_freed_personal_cap_wakes_that_persons_waiter(unstarted_harness):
    harness = unstarted_harness
    await harness.start(timing=NO_TIMED_RETRY, bot_user_monthly_usd=2)
    release_events = block_turns(harness)
    for count, user in ((1, "U1"), (2, "U2")):
        await send_mentions(harness, 1, user)
        await harness.console.wait_until(lambda count=count: len(harness.console.turns) == count)
        await send_mentions(harness, 1, user)
        await wait_for_waiters(harness, count)
    release_events[1].set()
    await harness.console.wait_until(lambda: len(harness.console.turns) == 3)
    assert "from U2" in harness.get_prompts()[2]


async def test_commands_that_wait_for_a_rate_limit_are_served_in_rotation(harness, slack):
    slack.inject_error("users.info", 429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "0"})
    fault = slack.block_calls("users.info")
    for user in ["U1"] * 6 + ["U2"]:
        await slack.run_command("reset", user)
        await wait_for_fault(fault)

    async def have_all_started():
        return all(row.attempt_count for row in await harness.get_rows(Request))

    await harness.wait_until(have_all_started)
    fault.release()
    await harness.wait_until_idle()
    assert [call.args["user"] for call in slack.get_calls("users.info")].index("U2") <= 4
