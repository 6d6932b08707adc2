"""Three processes on one PostgreSQL database. Slack distributes deliveries round-robin."""

import asyncio
import signal
from dataclasses import replace

import psycopg
import pytest

from tests.durability.cluster import REPLICA_TIMING
from tests.helpers import (
    assert_no_progress_indicators,
    echo_messages,
    get_submitted_texts,
    on_postgres,
    start_partial_reply,
    wait_for_fault,
)

pytestmark = on_postgres

# Under load, a short heartbeat interval would mark live replicas as dead.
SLOW_HEARTBEAT_TIMING = replace(REPLICA_TIMING, heartbeat_interval=3)


def execute_sql(cluster, statement):
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.mark.parametrize("is_database_migrated", [False], ids=["empty"])
async def test_simultaneous_first_starts_migrate_once_and_threads_stay_in_order(cluster):
    cluster.set_script(echo_messages)
    await cluster.start(3, SLOW_HEARTBEAT_TIMING)
    assert len(execute_sql(cluster, "SELECT * FROM alembic_version")) == 1

    async def run_conversation(name):
        root = await cluster.slack.send_message(f"<@UBOT> {name}0")
        for number in range(1, 6):
            await cluster.slack.send_message(f"{name}{number}", thread=root)
        return root

    roots = await asyncio.gather(*map(run_conversation, "abc"))
    await cluster.wait_until_idle()
    for name, root in zip("abc", roots, strict=True):
        answered = ", ".join(text.removeprefix("Re: ") for text in cluster.get_replies(root))
        assert answered == ", ".join(f"{name}{number}" for number in range(6))
    assert (len(cluster.console.sessions), len(get_submitted_texts(cluster))) == (3, 18)


async def test_any_replica_handles_a_click_or_a_stop(cluster, release_event):
    @cluster.set_script
    async def request_approval_then_block(turn):
        await turn.request_approval("restart")
        await turn.call_tool("slow", until=release_event)

    cluster.slack.echo = False
    await cluster.start(3, SLOW_HEARTBEAT_TIMING)
    roots = [await cluster.mention_bot() for _ in range(3)]
    # Three deliveries in a row reach three replicas.
    for root in roots:
        assert (await cluster.slack.click_button(cluster.find_card(root, "Approve"), "Approve")).ok
    await cluster.console.wait_until(lambda: len(cluster.console.tool_runs) == 6)
    for root in roots:
        await cluster.slack.send_message("!stop", thread=root)
    await cluster.wait_until_idle()
    assert [turn.run.status for turn in cluster.console.turns] == ["canceled"] * 3
    for root in roots:
        assert_no_progress_indicators(cluster, root)


async def test_a_killed_replicas_thread_fails_over(cluster, release_event):
    await cluster.start()
    [first], root = cluster.live_replicas, await start_partial_reply(cluster, release_event)
    await cluster.start(2)
    await cluster.slack.send_message("next", thread=root)
    await first.terminate()
    release_event.set()
    await cluster.wait_until_idle()
    assert (cluster.get_replies(root), len(cluster.console.tool_runs)) == (
        ["First half. Second half.", "Re: next"],
        1,
    )
    assert_no_progress_indicators(cluster, root)


async def suspend_and_resume(cluster, root, suspended, while_suspended, on_resume=lambda: None):
    suspended.send_signal(signal.SIGSTOP)
    while_suspended()
    await cluster.start(2)
    await cluster.wait_until_idle()
    replies = cluster.get_replies(root)
    on_resume()
    suspended.send_signal(signal.SIGCONT)
    await suspended.wait_for_log_event("lease_lost")
    assert cluster.get_replies(root) == replies
    assert_no_progress_indicators(cluster, root)
    return replies


async def test_a_suspended_replica_posts_no_duplicate_and_works_after_resuming(cluster, release_event):
    await cluster.start()
    [first], root = cluster.live_replicas, await start_partial_reply(cluster, release_event)
    assert await suspend_and_resume(cluster, root, first, release_event.set) == ["First half. Second half."]
    await asyncio.gather(
        *(other.terminate(signal.SIGTERM) for other in cluster.live_replicas if other is not first)
    )
    await cluster.slack.wait_until(lambda: len(cluster.slack.sockets) == 1)
    await cluster.send_message("next", thread=root)
    assert cluster.get_replies(root)[1:] == ["Re: next"]


@pytest.mark.parametrize("call", ["chat.postMessage", "chat.startStream"])
async def test_a_post_in_flight_when_its_replica_was_suspended_is_deleted(cluster, call):
    @cluster.set_script
    async def answers(turn):
        if call == "chat.startStream":
            await turn.emit_text("The ")
            await fault.triggered.wait()
        return "The answer."

    await cluster.start()
    [first], fault = cluster.live_replicas, cluster.slack.block_calls(call)
    root = await cluster.slack.send_message("<@UBOT> hi")
    await wait_for_fault(fault)
    assert await suspend_and_resume(cluster, root, first, lambda: None, fault.release) == ["The answer."]


async def test_a_job_whose_end_was_not_recorded_does_not_lock_its_thread(cluster):
    await cluster.start()
    execute_sql(
        cluster,
        """
        CREATE SEQUENCE deletions;
        CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('deletions') = 1 THEN RAISE EXCEPTION 'lost'; END IF;
            RETURN OLD;
        END $$;
        CREATE TRIGGER fail_once BEFORE DELETE ON procrastinate_jobs
            FOR EACH ROW WHEN (OLD.lock LIKE 'thread %') EXECUTE FUNCTION fail_once();
        """,
    )
    root = await cluster.mention_bot()
    await cluster.send_message("again", thread=root)
    assert cluster.get_replies(root) == ["Done.", "Done."]


async def test_replicas_share_slacks_stream_rate_limit(cluster, release_event):
    @cluster.set_script
    async def block_in_tool(turn):
        await turn.emit_text("Thinking. ")
        await release_event.wait()
        await turn.emit_text("Done.")

    cluster.slack.rate_limits = True
    await cluster.start(3, SLOW_HEARTBEAT_TIMING)
    for replica in cluster.live_replicas:
        await replica.wait_for_log_event("replicas", count=3)
    channels = [cluster.slack.add_channel(f"CBUSY{number}").id for number in range(30)]
    roots = await asyncio.gather(
        *(cluster.slack.send_message("<@UBOT> hi", channel=channel) for channel in channels)
    )
    await cluster.slack.wait_until(lambda: all(cluster.get_replies(root) for root in roots))
    release_event.set()
    await cluster.wait_until_idle()
    assert [cluster.get_replies(root) for root in roots] == [["Thinking. Done."]] * 30
    assert cluster.slack.get_calls("chat.startStream")
    assert not cluster.slack.rate_limited_count


async def test_a_webhook_that_reaches_every_replica_shows_a_reminder_once(cluster):
    endpoints = [cluster.console.webhooks.add_endpoint(events=["session.idled"]) for _ in range(3)]
    timing = replace(SLOW_HEARTBEAT_TIMING, poll_interval=1e9, pause_poll_interval=1e9)
    for endpoint in endpoints:
        await cluster.start(1, timing, cognipeer_webhook_secret=endpoint.secret)
        port = cluster.replicas[-1].get_log_entries("serving")[0]["port"]
        endpoint.url = f"http://127.0.0.1:{port}/cognipeer/events"
    root = await cluster.mention_bot()
    cluster.set_script(lambda turn: turn.emit_text("It is time."))
    cluster.console.run_reminder(cluster.get_session(root).id, "Remind")
    await cluster.console.wait_until(
        lambda: all(each.attempts.count(("session.idled", 200)) == 2 for each in endpoints)
    )
    await cluster.wait_until_idle()
    assert cluster.get_replies(root) == ["Done.", "It is time."]
