"""Runs a bot in a subprocess, connected to the fake servers in this process."""

import asyncio
import contextlib
import os
import random
import socket
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import aiohttp
import psutil

from bot.testing.console import FakeConsole
from bot.testing.slack import FakeSlack
from tests.harness import build_bot_settings
from tests.postgres import find_postgres_bin_directory, temporary_postgres

ROOT = Path(__file__).parents[2]
BOT = ("-m", "bot.cli", "run")
BASELINE = ("-m", "tests.bench.baseline")
ROUNDS = 3
MEGABYTE = 1024 * 1024
_WORDS = [
    "the",
    "printer",
    "queue",
    "restart",
    "**VPN**",
    "certificate",
    "`ssh`",
    "naïve",
    "注意",
    "and",
    "then",
]


@dataclass(frozen=True)
class ResultRow:
    """`target` is met if `is_met`, which is None where there is no target."""

    label: str
    bot: str
    other: str = ""
    ratio: str = ""
    target: str = ""
    is_met: bool | None = None


def generate_prose(size, seed):
    rng, paragraphs, length = random.Random(seed), [], 0
    while length < size:
        paragraphs.append(" ".join(rng.choices(_WORDS, k=rng.randint(10, 80))))
        length += len(paragraphs[-1]) + 2
    return "\n\n".join(paragraphs)[: size - 1].rstrip("*` \n") + "."


def build_streaming_script(text, seconds, deltas):
    """Return a script that emits `text` in `deltas` equal parts over `seconds`."""

    async def stream_text(turn):
        # Without a cost, the bot would skip its ledger write.
        turn.add_cost("0.003")
        started_at, size = time.perf_counter(), -(-len(text) // deltas)
        for number, start in enumerate(range(0, len(text), size), 1):
            await turn.emit_text(text[start : start + size])
            await asyncio.sleep(started_at + seconds * number / deltas - time.perf_counter())

    return stream_text


async def measure_alternately(measure, subjects=(BOT, BASELINE)):
    """Return each subject's median measurements. Subjects alternate to cancel out machine drift."""
    rounds = [[await measure(subject) for subject in subjects] for _ in range(ROUNDS)]
    return [
        {name: median(run[name] for run in runs) for name in runs[0]} for runs in zip(*rounds, strict=True)
    ]


async def measure_on_each_database(heading, measure):
    """`measure` takes a function that returns the URL of a new database, or None for a SQLite file."""
    columns = {"SQLite": await measure(lambda: None)}
    if find_postgres_bin_directory():
        with temporary_postgres() as server:
            columns["PostgreSQL"] = await measure(server.create_database)
    return [
        ResultRow(f"{heading}, on: {' | '.join(columns)}", ""),
        *(
            ResultRow(name, " | ".join(column[name] for column in columns.values()))
            for name in columns["SQLite"]
        ),
    ]


def format_duration(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


async def poll_until(predicate, seconds=120, interval=0.02):
    """Timestamps come from the fake servers' records, so `interval` does not affect accuracy."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not (value := predicate()):
                await asyncio.sleep(interval)
            return value
    return None


class BenchmarkHarness:
    def __init__(self, program, slack, console, directory, http, database_url, settings):
        self._settings = settings
        self.slack = slack
        self.console = console
        self.agent = console.agents["helpdesk"]
        self.database_url = database_url or f"sqlite:///{directory}/bot.db"
        self._program = program
        self._directory = directory
        self._http = http
        self._process = None

    async def start(self):
        """Start the bot and return the seconds until it accepts messages."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = build_bot_settings(self.slack, self.console, self.database_url, self._http, port=port)
        self.url = f"http://127.0.0.1:{port}"
        env = {name.upper(): str(value) for name, value in (settings | self._settings).items()}
        env |= {"PATH": os.defpath, "PYTHONPATH": str(ROOT), "HOME": self._directory}
        started_at = time.perf_counter()
        with Path(self._directory, "log").open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                sys.executable, *self._program, cwd=self._directory, env=env, stderr=log
            )
        self._process_info = psutil.Process(self._process.pid)
        if self._http:
            self.slack.request_url = f"{self.url}/slack/events"
            await _wait_until_ready(f"{self.url}/readyz")
        else:
            await self.slack.wait_for_connections()
        return time.perf_counter() - started_at

    async def stop(self):
        if self._process.returncode is None:
            self._process.terminate()
        await self._process.wait()
        await self.slack.wait_until(lambda: not self.slack.sockets)

    def set_script(self, script):
        self.agent.script = script

    async def restart_bot(self, **settings):
        await self.stop()
        self._settings = self._settings | settings
        await self.start()

    async def kill(self):
        self._process.kill()
        await self._process.wait()

    def get_cpu_seconds(self):
        return sum(self._process_info.cpu_times()[:2])

    @contextlib.asynccontextmanager
    async def track_peak_memory(self):
        """Yield a list whose only item is the peak resident memory so far, in megabytes."""
        peak = [0.0]

        async def sample():
            while True:
                peak[0] = max(peak[0], self._process_info.memory_info().rss / MEGABYTE)
                await asyncio.sleep(0.05)

        sampling_task = asyncio.create_task(sample())
        await asyncio.sleep(0)
        try:
            yield peak
        finally:
            sampling_task.cancel()

    def create_senders(self, user_count, channel_count):
        """Create users and channels, and return a function from a message's index to its sender fields."""
        users = [self.slack.add_user(f"UB{number}")["id"] for number in range(user_count)]
        channel_ids = [self.slack.add_channel(f"CB{number}").id for number in range(channel_count)]
        return lambda number: {
            "user": users[number % user_count],
            "channel": channel_ids[number % channel_count],
        }

    def get_completion_time(self, root, text):
        """Return the time at which the replies came to equal `text`, or None if they do not."""
        replies = self.slack.get_bot_replies(root)
        if (
            replies
            and not replies[-1].streaming
            and " ".join(reply.markdown for reply in replies).split() == text.split()
        ):
            return replies[-1].history[-1][0]
        return None

    def get_last_turn(self, root):
        return self.console.find_thread_session(root.root_ts).turns[-1]


@contextlib.asynccontextmanager
async def start_harness(
    program=BOT,
    api_version=4,
    rate_limits=False,
    http=False,
    database_url=None,
    settings=None,
    org_team_ids=(),
):
    with tempfile.TemporaryDirectory() as directory:
        async with FakeSlack(rate_limits) as slack, FakeConsole(api_version) as console:
            console.concurrency_limit = 100_000
            if org_team_ids:
                slack.install_in_org(*org_team_ids)
            # Slack's own schedule, so that a slow ack is not hidden by a quick retry.
            slack.retry_delays = (0, 60, 300)
            harness = BenchmarkHarness(program, slack, console, directory, http, database_url, settings or {})
            harness.start_seconds = await harness.start()
            try:
                yield harness
            finally:
                await harness.stop()


async def _wait_until_ready(url):
    async with asyncio.timeout(60), aiohttp.ClientSession() as client:
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                if (await client.get(url)).status == 200:
                    return
            await asyncio.sleep(0.01)
