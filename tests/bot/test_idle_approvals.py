"""The cost of watching paused sessions is bounded, and their changes are still found without webhooks."""

import time
from itertools import groupby

from storage.records import Schedule
from tests.bot.approval_helpers import create_approval_card
from tests.helpers import wait_for_reply


def add_paused_sessions(console, count):
    for _ in range(count):
        console.add_session().status = "requires_action"


async def test_a_long_list_is_scanned_in_parts_and_shows_a_decision_and_an_expiry(harness):
    console = harness.console
    roots = [(await create_approval_card(harness))[0] for _ in range(3)]
    add_paused_sessions(console, 1_100)
    console.calls.clear()
    await console.wait_until(lambda: len(console.get_calls("sessions.list")) > 24)

    calls_by_name = groupby(call.name for call in console.calls)
    assert max(len(list(calls)) for _, calls in calls_by_name) == 5
    assert not console.get_calls("sessions.get")

    decided, expired, _ = (harness.get_session(root).pending_actions[0].id for root in roots)
    console.resolve_in_dashboard(decided, {"decision": "allow"})
    console.expire_action(expired)
    await wait_for_reply(harness.slack, roots[0], "Got allow.")
    await wait_for_reply(harness.slack, roots[1], "Got deny.")
    assert harness.find_card(roots[2], "Deny")


async def test_the_scan_restarts_if_its_cursor_is_refused(harness):
    console, harness.expects_errors = harness.console, True
    await create_approval_card(harness)
    add_paused_sessions(console, 600)
    await console.wait_until(lambda: sum("after" in call.args for call in console.calls) >= 4)
    cursor = [call.args["after"] for call in console.calls if "after" in call.args][3]
    error = {"error": {"type": "invalid_request_error", "code": "invalid_cursor", "message": "Invalid."}}
    fault = console.inject_error(
        "sessions.list", 400, error, where=lambda call: call.args.get("after", cursor) < cursor
    )
    await console.wait_until(fault.triggered.is_set)
    console.calls.clear()

    assert "after" not in (await console.wait_until(lambda: console.get_calls("sessions.list")))[0].args


async def test_rechecks_are_less_frequent_with_more_open_approvals(harness):
    started_at = time.time()
    for _ in range(8):
        await create_approval_card(harness)

    # The eighth approval's interval is 240 s, and jitter can halve it.
    assert max(row.next_poll_at for row in await harness.get_rows(Schedule)) >= started_at + 120


async def test_the_runs_of_a_finished_burst_are_not_listed_at_every_poll(harness):
    console = harness.console
    root = await harness.mention_bot()
    await harness.stop()
    for _ in range(150):
        console.run_reminder(console.add_session().id, "REMINDER")
    for run in console.runs.values():
        run.created_at = console.runs_in_order[0].created_at
    await harness.start()

    async def wait_for_polls():
        console.calls.clear()
        await console.wait_until(lambda: sum("status" in call.args for call in console.calls) >= 3)

    await wait_for_polls()
    assert any("after" in call.args for call in console.get_calls("runs.list"))
    await harness.service.app.db.run(lambda tx: tx.key_values.swap_value("newest run seen", "0"))
    await wait_for_polls()
    await wait_for_polls()
    assert not any("after" in call.args for call in console.get_calls("runs.list"))

    console.run_reminder(harness.get_session(root).id, "REMINDER").run.created_at += 6
    await harness.slack.wait_until(lambda: len(harness.get_replies(root)) == 2)
