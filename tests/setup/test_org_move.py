"""`rebind` moves a workspace's database to the install in its Enterprise Grid org."""

import pytest

from bot.errors import SetupError
from storage import tables
from storage.records import AuditEvent, Spend
from tests.bot.approval_helpers import EXPECTED_TOOL_RUNS, create_approval_card
from tests.helpers import echo_messages, inject_slack_error, on_both_databases
from tests.setup.shell import wait_for_exit


@pytest.fixture
def shell(shell, database_url):
    shell.env["DATABASE_URL"] = database_url
    return shell


@on_both_databases
async def test_the_move_keeps_sessions_cards_the_audit_log_and_spend(harness, shell, slack):
    @harness.set_script
    async def charge_and_echo(turn):
        turn.add_cost("0.20")
        await echo_messages(turn)

    root = await harness.mention_bot("one")
    status = await harness.run_command(
        f"status https://acme.slack.com/archives/C1/p{root.ts.replace('.', '')}"
    )
    _, denied_card = await create_approval_card(harness)
    await harness.click_button(denied_card, "Deny")
    paused_root, card = await create_approval_card(harness)
    events, spend = await harness.get_rows(AuditEvent), await harness.get_rows(Spend)
    await harness.stop()

    slack.install_in_org("T1", "T3")
    with pytest.raises(SetupError, match="cognipeer-slack rebind"):
        await harness.start()
    result = await shell.run("rebind", "--yes")
    assert (result.code, "are kept" in result.out, "Slack app" in result.out) == (0, True, False), result
    # The first start stores the binding again, and the second reads that.
    await harness.start()
    await harness.start()

    assert await harness.get_rows(Spend) == spend
    assert [each for each in await harness.get_rows(AuditEvent) if each.kind != "rebound"] == events
    for record_type, table in tables.TABLES.items():
        if "thread_key" in table.c and record_type is not AuditEvent:
            assert all(row.thread_key.startswith("E1:") for row in await harness.get_rows(record_type))
    await harness.click_button(card, "Approve")
    assert (harness.console.tool_runs, card.buttons) == (EXPECTED_TOOL_RUNS, [])
    assert harness.get_replies(paused_root) == ["I need a yes.", card.content, "Got allow."]

    harness.set_script(echo_messages)
    await harness.mention_bot("two", thread=root)
    assert harness.get_replies(root) == ["Re: one", "Re: two"]
    assert "Re: one" not in harness.get_prompts()[-1]
    assert len(harness.console.sessions) == 3
    await harness.click_button(status, "Mute")
    await harness.send_message("three", thread=root)
    assert "Re: three" not in harness.get_replies(root)
    assert "denied" in (await shell.run("audit")).out


async def test_a_reset_after_the_move_finds_sessions_of_the_former_install(harness, shell, slack):
    orphan_metadata = harness.get_session(await harness.mention_bot()).metadata | {"thread_ts": "5.5"}
    await harness.stop()
    harness.console.add_session(orphan_metadata)
    slack.install_in_org("T1")
    assert (await shell.run("rebind", "--yes")).code == 0
    assert "2 sessions to delete, 1 of them" in (await shell.run("reset", "all", "--dry-run")).out


async def test_an_org_install_without_the_workspace_is_reported_before_the_prompt(harness, shell, slack):
    await harness.mention_bot()
    await harness.stop()
    slack.install_in_org("T3")
    async with shell.start_process("rebind") as process:
        result = await wait_for_exit(process, "n\n")
    assert result.code == 1
    assert "forgets 1 session" in result.out and "add the app to workspace T1" in result.out


async def test_a_move_to_another_app_needs_an_interactive_confirmation(harness, shell, slack):
    await harness.mention_bot()
    await harness.stop()
    slack.install_in_org("T1")
    slack.app_ids_by_bot[slack.bot_id] = "AOTHER"
    result = await shell.run("rebind", "--yes")
    assert (result.code, "STOP working" in result.out, "without --yes" in result.err) == (1, True, True)
    async with shell.start_process("rebind") as process:
        assert "was moved" in (await wait_for_exit(process, "y\n")).out


@pytest.mark.parametrize(
    ("code", "expected"), [("bot_not_found", "only if both installs"), ("internal_error", "Try again later")]
)
async def test_a_failed_app_lookup_is_reported(harness, shell, slack, code, expected):
    await harness.stop()
    slack.install_in_org("T1")
    inject_slack_error(slack, "bots.info", code)
    result = await shell.run("rebind", "--yes")
    assert expected in result.out + result.err
