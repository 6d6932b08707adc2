"""Version 0.1.0 is killed in the middle of its work, and the current code finishes that work."""

import asyncio
import math

import pytest

from tests.helpers import (
    BACKEND_NAMES,
    assert_no_progress_indicators,
    get_submitted_texts,
    on_both_databases,
    parse_message_texts,
    wait_for_reply,
)
from tests.setup.shell import Shell, await_while_running


@on_both_databases
@pytest.mark.parametrize(
    ("backend_name", "moves_to_org"), [*((name, False) for name in BACKEND_NAMES), ("v4", True)]
)
async def test_unfinished_work_is_finished_once(
    unstarted_harness, released_source, release_event, tmp_path, moves_to_org
):
    harness, slack, console = unstarted_harness, unstarted_harness.slack, unstarted_harness.console

    @harness.set_script
    async def follow_request(turn):
        [request] = parse_message_texts(turn.input) or ["overspend"]
        if request == "run":
            await turn.call_tool("lookup", until=release_event)
        elif request in ("approve", "decide"):
            await turn.request_approval(request)
        elif request == "overspend" and len(turn.session.turns) == 1:
            turn.add_cost(6)
            await turn.check_budget()
        await turn.emit_text(f"Re: {request}")

    async def create_unfinished_work():
        await slack.wait_for_connections()
        roots = {
            name: await slack.send_message(f"<@UBOT> {name}")
            for name in ("run", "approve", "decide", "overspend", "delete")
        }
        await wait_for_reply(slack, roots["approve"], "Approval needed")
        await wait_for_reply(slack, roots["overspend"], "reached its budget")
        await wait_for_reply(slack, roots["delete"], "Re: delete")
        await console.wait_until(lambda: console.tool_runs)
        for name in ("run", "approve", "overspend"):
            await slack.send_message(f"after {name}", thread=roots[name])

        faults = [
            console.drop_connection(call, times=math.inf) for call in ("actions.resolve", "sessions.delete")
        ]
        await slack.click_button(await wait_for_reply(slack, roots["decide"], "Approval needed"), "Approve")
        await slack.send_message("!delete", thread=roots["delete"])
        question = await slack.wait_until(
            lambda: next((m for m in slack.get_ephemerals("U1") if "Delete" in m.buttons), None)
        )
        await slack.click_button(question, "Delete")
        await asyncio.gather(*(fault.triggered.wait() for fault in faults))

        # That version stored no due time after this response, and so never retried.
        stall = console.inject_error(
            "responses.create", 503, {"error": "Shutting down"}, {"Retry-After": "0"}
        )
        roots["stall"] = await slack.send_message("<@UBOT> stall")
        await stall.triggered.wait()
        return roots, faults

    shell = Shell(tmp_path, slack, console)
    async with shell.start_process(
        "run", PYTHONPATH=str(released_source), DATABASE_URL=harness.database_url
    ) as process:
        roots, faults = await await_while_running(process, create_unfinished_work())
    for fault in faults:
        fault.release()

    async def try_rebind():
        return "was moved" in (await shell.run("rebind", "--yes", DATABASE_URL=harness.database_url)).out

    if moves_to_org:
        slack.install_in_org("T1", "T3")
        # On PostgreSQL the killed process counts as a replica until its heartbeat expires.
        await harness.wait_until(try_rebind)

    await harness.start(timing={"heartbeat_interval": 0.5, "delay_notice_threshold": 60})
    release_event.set()
    await harness.wait_until_idle()
    await harness.click_button(harness.find_card(roots["approve"], "Approve"), "Approve")
    await harness.click_button(harness.find_card(roots["overspend"], "Raise budget"), "Raise budget")
    assert await harness.submit_modal({"amount": "10"}) == {}

    answers = {
        name: [text for text in harness.get_replies(root) if text.startswith("Re: ")]
        for name, root in roots.items()
    }
    assert answers == {
        "run": ["Re: run", "Re: after run"],
        "approve": ["Re: approve", "Re: after approve"],
        "decide": ["Re: decide"],
        "overspend": ["Re: overspend", "Re: after overspend"],
        "delete": ["Re: delete"],
        "stall": ["Re: stall"],
    }
    assert len(get_submitted_texts(harness)) == len(set(get_submitted_texts(harness)))
    assert sorted(name for name, _ in console.tool_runs) == ["approve", "decide", "lookup"]
    assert harness.get_session(roots["delete"]) is None
    assert "$6.00" in (await harness.run_command("spend")).content
    for root in roots.values():
        assert_no_progress_indicators(harness, root)
