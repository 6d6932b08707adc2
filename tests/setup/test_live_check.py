"""`doctor --live`: each check can fail, and nothing is left in Slack or the Console."""

import asyncio
import signal

import pytest

from bot.testing.console.errors import RunFailure
from bot.views.deletion import NOTHING_TO_RESET
from storage.records import Message, Thread
from tests.bot.test_identity import SETTINGS as DELEGATION_SETTINGS
from tests.bot.test_identity import enable_delegation
from tests.helpers import create_console, inject_slack_error, on_every_backend
from tests.setup.shell import await_while_running, wait_for_exit

SUBJECTS = (
    "Post key", "Cap", "Turn", "Spend", "Run key", "Stream", "Status", "Task card", "Reply link", "Backfill",
    "Deletion", "Cleanup",
)  # fmt: skip
LIVE_CHECK = ("doctor", "--live", "C1")


@pytest.fixture
async def console(backend_name):
    async def answer(turn):
        turn.add_cost("0.02")
        await turn.emit_text("OK <!channel>")

    async with create_console(backend_name, script=answer) as console:
        yield console


@pytest.fixture
def agent(console):
    return console.agents["helpdesk"]


@pytest.fixture
def run_check(shell, slack, console):
    """Run the live check, assert that it cleaned up, and return its result and the verdicts other than ok."""

    async def run_check(**env):
        result = await shell.run(*LIVE_CHECK, **env)
        assert result.err == ""
        assert_nothing_is_left(slack, console)
        return result, get_deviations(result)

    return run_check


def get_deviations(result):
    lines = result.out.partition("Live check:")[2].splitlines()[1:]
    verdicts = {line[11:22].strip(): line[:11].strip() for line in lines}
    assert tuple(verdicts) == SUBJECTS, result
    return {subject: verdict for subject, verdict in verdicts.items() if verdict != "ok"}


def assert_nothing_is_left(slack, console):
    assert (console.sessions, slack.messages, slack.live_streams) == ({}, {}, {})


def remove_argument(server, call_name, argument):
    """Simulate a server that accepts the call but ignores `argument`."""
    server.block_calls(call_name, where=lambda call: call.args.pop(argument, None) and False)


def build_console_error(code):
    return {"error": {"type": "invalid_request_error", "code": code, "message": "Refused."}}


@on_every_backend
async def test_every_check_passes_with_one_turn(run_check, shell, slack, console):
    result, deviations = await run_check()
    assert (result.code, deviations, len(console.turns)) == (0, {}, 1)
    assert "cap of $5.00" in result.out and "recorded $0.02" in result.out
    [stop_call] = slack.get_calls("chat.stopStream")
    assert stop_call.args["chunks"][0]["text"] == "OK &lt;!channel&gt;"
    assert list(shell.directory.iterdir()) == []


async def test_the_cost_is_announced_before_anything_is_created(shell, slack, console):
    slack.block_calls("conversations.info")
    async with shell.start_process(*LIVE_CHECK) as process:
        await await_while_running(process, process.stdout.readuntil(b"costs one turn"))
        assert_nothing_is_left(slack, console)


async def test_the_agents_lower_cap_is_kept(run_check, agent):
    agent.budget = 2
    result, deviations = await run_check()
    assert deviations == {} and "cap of $2.00" in result.out


@on_every_backend
async def test_an_approval_is_never_given(run_check, console, agent):
    async def request_approval(turn):
        turn.add_cost("0.01")
        await turn.request_approval("refund")

    agent.script = request_approval
    result, deviations = await run_check()
    assert (result.code, deviations) == (0, {})
    assert "paused for an approval" in result.out
    assert (console.tool_runs, console.get_calls("actions.resolve"), len(console.turns)) == ([], [], 1)


@on_every_backend
async def test_a_model_without_a_price_gets_both_fixes(run_check, agent):
    agent.has_price = False
    result, deviations = await run_check()
    assert (result.code, deviations) == (1, {"Turn": "failed", "Spend": "skipped", "Run key": "skipped"})
    assert "Give the model a price" in result.out and "BOT_THREAD_BUDGET_USD=off" in result.out


async def test_a_model_without_a_price_passes_with_the_cap_off(run_check, agent):
    agent.has_price = False
    result, deviations = await run_check(BOT_THREAD_BUDGET_USD="off")
    assert (result.code, deviations) == (0, {"Cap": "skipped", "Spend": "warning"})


@pytest.mark.parametrize("env", [{}, {"BOT_THREAD_BUDGET_USD": "off", "BOT_USER_MONTHLY_USD": "9"}])
async def test_an_agent_that_records_no_spend_fails_under_a_cap(run_check, agent, env):
    agent.records_spend = False
    result, deviations = await run_check(**env)
    assert (result.code, deviations["Spend"]) == (1, "failed")
    assert "records no spend" in result.out


@on_every_backend
async def test_a_turn_that_uses_up_the_cap_is_a_warning(run_check, backend_name):
    result, deviations = await run_check(BOT_THREAD_BUDGET_USD="0.01")
    run_key = {} if "sync" in backend_name else {"Run key": "warning"}
    assert (result.code, deviations) == (0, {"Turn": "warning", **run_key})


@pytest.mark.parametrize(
    ("method", "subject"), [("chat.postMessage", "Post key"), ("chat.stopStream", "Stream")]
)
async def test_metadata_that_slack_drops_fails(run_check, slack, method, subject):
    remove_argument(slack, method, "metadata")
    result, deviations = await run_check()
    assert (result.code, deviations) == (1, {subject: "failed"})


@pytest.mark.parametrize(
    ("method", "expected"), [("chat.startStream", (0, "warning")), ("chat.stopStream", (1, "failed"))]
)
async def test_a_refused_stream_is_reported(run_check, slack, method, expected):
    inject_slack_error(slack, method, "invalid_arguments")
    result, deviations = await run_check()
    assert (result.code, deviations.pop("Stream"), deviations) == (*expected, {})


async def test_a_refused_cap_fails(run_check, console):
    console.inject_error("sessions.update", 400, build_console_error("invalid_budget"))
    result, deviations = await run_check()
    assert (result.code, deviations) == (1, {"Cap": "failed"})


async def test_a_cap_that_is_accepted_but_not_stored_fails(run_check, console):
    console.inject_error("sessions.update", 200, {"id": "s1", "agent": "helpdesk", "runtime_status": "idle"})
    result, deviations = await run_check()
    assert deviations == {"Cap": "failed"} and "did not keep a cap" in result.out


@on_every_backend
async def test_a_failed_turn_fails(run_check, agent):
    async def fail(turn):
        raise RunFailure("agent_error", "The provider failed.")

    agent.script = fail
    result, deviations = await run_check()
    assert (result.code, deviations["Turn"]) == (1, "failed")


@pytest.mark.parametrize(
    ("call_name", "status", "body"),
    [("runs.get", 404, build_console_error("agent_run_not_found")), ("runs.list", 200, {"data": []})],
)
async def test_a_run_that_cannot_be_read_again_fails(run_check, console, call_name, status, body):
    console.inject_error(call_name, status, body, times=100)
    result, deviations = await run_check()
    assert (result.code, deviations) == (1, {"Run key": "failed"})


@pytest.mark.parametrize("backend_name", ["v4", "v3"])
async def test_an_ignored_idempotency_key_fails(run_check, console):
    console.block_calls("responses.create", where=lambda _: console.runs_by_key.clear())
    result, deviations = await run_check()
    assert (result.code, deviations) == (1, {"Run key": "failed"})
    assert "started a second turn" in result.out


@pytest.mark.parametrize("backend_name", ["v3-sync"])
async def test_a_missing_event_log_fails_without_background_mode(run_check, console):
    console.log_events = False
    assert (await run_check())[1] == {"Run key": "failed"}


@pytest.mark.parametrize(
    ("status", "body"), [(403, build_console_error("session_forbidden")), (200, {"deleted": True})]
)
async def test_a_session_that_remains_is_named(shell, slack, console, status, body):
    console.inject_error("sessions.delete", status, body)
    result = await shell.run(*LIVE_CHECK)
    assert (result.code, get_deviations(result), slack.messages) == (1, {"Deletion": "failed"}, {})
    [session_id] = console.sessions
    assert session_id in result.out


async def test_a_message_that_remains_is_linked(shell, slack, console):
    inject_slack_error(slack, "chat.delete", "cant_delete_message", times=100)
    result = await shell.run(*LIVE_CHECK)
    assert (result.code, get_deviations(result), console.sessions) == (1, {"Cleanup": "failed"}, {})
    assert slack.get_permalink(slack.get_root_messages("C1")[0]).partition("?")[0] in result.out


@pytest.mark.parametrize(
    ("server_name", "call_name", "subject"),
    [
        ("slack", "chat.postMessage", "Post key"),
        ("slack", "chat.startStream", "Stream"),
        ("console", "sessions.create", "Cap"),
    ],
)
async def test_a_resource_whose_response_was_lost_is_deleted(
    run_check, slack, console, server_name, call_name, subject
):
    {"slack": slack, "console": console}[server_name].drop_connection(call_name, after=True)
    result, deviations = await run_check()
    assert (result.code, deviations[subject]) == (1, "no answer")


async def test_cleanup_retries_a_transient_error(run_check, slack, console):
    slack.drop_connection("chat.delete", after=True)
    console.inject_error("sessions.delete", 503, {"error": "Service is shutting down"})
    assert (await run_check())[1] == {}


@pytest.mark.parametrize(
    ("backend_name", "signal_number"),
    [("v4", signal.SIGINT), ("v3", signal.SIGTERM), ("v3-sync", signal.SIGINT)],
)
async def test_a_signal_during_the_turn_cancels_it_and_cleans_up(shell, slack, console, agent, signal_number):
    async def wait_forever(turn):
        await turn.call_tool("slow", until=asyncio.Event())

    agent.script = wait_forever
    deletion = console.block_calls("sessions.delete")
    async with shell.start_process(*LIVE_CHECK) as process:
        await await_while_running(process, console.wait_until(lambda: console.tool_runs))
        process.send_signal(signal_number)
        await await_while_running(process, deletion.triggered.wait())
        process.send_signal(signal_number)
        deletion.release()
        result = await wait_for_exit(process)
    assert result.code == 1 and "Traceback" not in result.err
    assert_nothing_is_left(slack, console)


@pytest.mark.parametrize(
    ("server_name", "call_name"), [("slack", "chat.postMessage"), ("console", "sessions.create")]
)
async def test_a_signal_during_a_creation_waits_for_it(shell, slack, console, server_name, call_name):
    server = {"slack": slack, "console": console}[server_name]
    fault = server.block_calls(call_name)
    async with shell.start_process(*LIVE_CHECK) as process:
        await await_while_running(process, fault.triggered.wait())
        process.send_signal(signal.SIGINT)
        await await_while_running(process, process.stderr.readuntil(b"Interrupted"))
        fault.release()
        await wait_for_exit(process)
    assert server.get_calls("*.delete")
    assert_nothing_is_left(slack, console)


async def test_a_bot_neither_adopts_nor_answers_the_check(
    unstarted_harness, shell, slack, console, database_url
):
    fault = slack.block_calls("chat.startStream")
    async with shell.start_process(*LIVE_CHECK, DATABASE_URL=database_url) as process:
        await await_while_running(process, fault.triggered.wait())
        # A first start adopts every session that has this bot's metadata.
        await unstarted_harness.start()
        assert (await unstarted_harness.run_command("reset all", "UADMIN")).content == NOTHING_TO_RESET
        fault.release()
        result = await wait_for_exit(process)
    await unstarted_harness.wait_until_idle()
    assert (result.code, len(console.turns)) == (0, 1)
    assert (await unstarted_harness.get_rows(Thread), await unstarted_harness.get_rows(Message)) == ([], [])
    assert_nothing_is_left(slack, console)


@pytest.mark.parametrize(
    ("channel", "advice"), [("C404", "Check the id"), ("C9", "Invite it"), ("CEXT", "internal channel")]
)
async def test_an_unusable_channel_costs_no_turn(shell, slack, console, channel, advice):
    slack.add_channel("C9", members=["U1"])
    result = await shell.run("doctor", "--live", channel)
    assert result.code == 1 and advice in result.out
    assert (console.get_calls("sessions.create"), slack.get_calls("chat.*")) == ([], [])


async def test_a_channel_name_is_refused(shell):
    result = await shell.run("doctor", "--live", "#general")
    assert result.code == 2 and "an id is needed" in result.err


async def test_the_live_check_is_skipped_after_a_failed_check(shell, slack, console):
    result = await shell.run(*LIVE_CHECK, BOT_ADMINS="U404")
    assert result.code == 1 and "did not run" in result.out
    assert (console.get_calls("sessions.create"), slack.get_calls("chat.*")) == ([], [])


async def test_the_live_turn_runs_as_the_given_user(shell, console):
    delegation = enable_delegation(console)
    shell.env |= {name.upper(): value for name, value in DELEGATION_SETTINGS.items()}
    await shell.run("doctor", "--live", "C1", "--user", "U2")
    assert {call.subject for call in console.get_calls("responses.create")} == {"U2"}

    delegation.refusals["U2"] = "seat_limit"
    result = await shell.run("doctor", "--live", "C1", "--user", "U2")
    assert (result.code, console.sessions) == (1, {})
    assert "trusts the delegation key" in result.out and "no licence seat" in result.out


@pytest.mark.parametrize(
    ("method", "code", "subject"),
    [
        ("agents.sessions.setStatus", "not_allowed_token_type", "Status"),
        ("chat.update", "invalid_blocks", "Task card"),
    ],
)
async def test_a_refused_display_feature_is_a_warning(run_check, slack, method, code, subject):
    inject_slack_error(slack, method, code)
    result, deviations = await run_check()
    assert (result.code, deviations) == (0, {subject: "warning"})
    assert code in result.out


async def test_a_task_card_that_slack_drops_is_a_warning(run_check, slack):
    remove_argument(slack, "chat.update", "blocks")
    assert (await run_check())[1] == {"Task card": "warning"}


async def test_a_reply_without_its_thread_is_a_warning(run_check, slack):
    body = {"ok": True, "messages": [{"ts": "1.000001"}]}
    slack.inject_error(
        "conversations.replies", 200, body, where=lambda call: "include_all_metadata" not in call.args
    )
    assert (await run_check())[1] == {"Reply link": "warning"}


@pytest.mark.parametrize(
    ("method", "field"), [("users.conversations", "channels"), ("conversations.history", "messages")]
)
async def test_a_thread_that_the_backfill_would_miss_fails(run_check, slack, method, field):
    slack.inject_error(method, 200, {"ok": True, field: []})
    result, deviations = await run_check()
    assert (result.code, deviations) == (1, {"Backfill": "failed"})
