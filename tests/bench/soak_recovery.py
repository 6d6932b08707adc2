"""Times each kind of recovery once, with the default timings: `python -m tests.bench.soak_recovery`."""

import asyncio
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from bot.runtime.timing import Timing
from bot.testing.console import FakeConsole, Turn
from bot.testing.slack import FakeSlack
from tests.durability.cluster import ReplicaCluster
from tests.helpers import SESSION_METADATA, start_partial_reply
from tests.postgres import temporary_postgres

_DEFAULT_TIMING = Timing()
_SESSION_COUNT = 5_000


async def measure_takeover(cluster: ReplicaCluster) -> float:
    """From a replica's kill until another has completed its answer"""
    await cluster.start(1, _DEFAULT_TIMING)
    [first], root = (
        cluster.live_replicas,
        await start_partial_reply(cluster, release_event := asyncio.Event()),
    )
    await cluster.start(2, _DEFAULT_TIMING)
    started_at = time.monotonic()
    await first.terminate()
    release_event.set()
    await cluster.slack.wait_until(lambda: cluster.get_replies(root) == ["First half. Second half."], 120)
    return time.monotonic() - started_at


async def measure_shutdown(cluster: ReplicaCluster) -> float:
    """From SIGTERM to exit, with an answer that does not end"""
    await cluster.start(1, _DEFAULT_TIMING)
    await start_partial_reply(cluster, asyncio.Event())
    started_at = time.monotonic()
    assert await cluster.live_replicas[0].terminate(signal.SIGTERM) == 0
    return time.monotonic() - started_at


async def measure_reconnection(cluster: ReplicaCluster) -> float:
    """From a socket being blackholed until its replacement is open"""
    await cluster.start(1, _DEFAULT_TIMING)
    cluster.slack.blackhole_sockets()
    started_at = time.monotonic()
    await cluster.slack.wait_for_connections()
    return time.monotonic() - started_at


async def measure_dashboard_approval(cluster: ReplicaCluster) -> float:
    """From an approval in the dashboard until the card and the continuation show it"""

    async def request_restart(turn: Turn) -> str:
        await turn.request_approval("restart")
        return "Restarted."

    cluster.set_script(request_restart)
    await cluster.start(1, _DEFAULT_TIMING)
    root = await cluster.mention_bot()
    # The worst case is an approval immediately after a poll.
    poll_count = len(cluster.console.get_calls("runs.list"))
    await cluster.console.wait_until(lambda: len(cluster.console.get_calls("runs.list")) > poll_count)
    started_at = time.monotonic()
    cluster.console.resolve_in_dashboard(next(iter(cluster.console.actions)), {"decision": "allow"})
    await cluster.slack.wait_until(
        lambda: "Restarted." in cluster.get_replies(root) and not cluster.find_card(root, "Approve"), 120
    )
    return time.monotonic() - started_at


async def measure_reset(cluster: ReplicaCluster) -> float:
    """A reset of 5,000 sessions, with a kill and a restart halfway"""
    for number in range(_SESSION_COUNT):
        cluster.console.add_session(SESSION_METADATA | {"thread_ts": f"{number + 1}.000100"})
    await cluster.start(1, _DEFAULT_TIMING)
    # The bot is not idle for minutes, because it backfills the threads that it has adopted.
    await cluster.slack.run_command("reset all", "UADMIN")
    [question] = await cluster.slack.wait_until(lambda: cluster.slack.get_ephemerals("UADMIN"), 120)
    started_at = time.monotonic()
    await cluster.slack.click_button(question, "Reset", "UADMIN")
    await cluster.console.wait_until(lambda: len(cluster.console.sessions) <= _SESSION_COUNT / 2, 600)
    await cluster.kill()
    await cluster.start(1, _DEFAULT_TIMING)
    await cluster.slack.wait_until(
        lambda: any("done: 5,000" in text for text in cluster.get_private_messages("UADMIN")), 600
    )
    assert not cluster.console.sessions
    return time.monotonic() - started_at


async def _run_case(case: Callable[[ReplicaCluster], Awaitable[float]], postgres_url: str | None) -> None:
    with tempfile.TemporaryDirectory(prefix="recovery-") as directory:
        async with FakeSlack() as slack, FakeConsole() as console:
            cluster = ReplicaCluster(
                slack, console, postgres_url or f"sqlite:///{directory}/bot.db", Path(directory)
            )
            try:
                seconds = await case(cluster)
            finally:
                await cluster.stop()
    print(f"{seconds:6.1f} s  {'PostgreSQL' if postgres_url else 'SQLite':<10}  {case.__doc__}", flush=True)


async def main() -> None:
    with temporary_postgres() as server:
        # These only wait, so they can share the machine.
        await asyncio.gather(
            *(
                _run_case(case, None)
                for case in (measure_shutdown, measure_reconnection, measure_dashboard_approval)
            ),
            *(_run_case(case, server.create_database()) for case in (measure_takeover, measure_shutdown)),
        )
        for url in (None, server.create_database()):
            await _run_case(measure_reset, url)


if __name__ == "__main__":
    asyncio.run(main())
