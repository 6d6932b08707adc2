"""Shell commands send `team_id` where an org token requires it."""

from decimal import Decimal

import pytest

from storage.records import Spend
from storage.repositories.ledger import get_current_month


@pytest.fixture
def slack(slack):
    slack.install_in_org("T1", "T3")
    return slack


@pytest.fixture
def console(console):
    async def charge_and_answer(turn):
        turn.add_cost("0.01")
        await turn.emit_text("Done.")

    console.agents["helpdesk"].script = charge_and_answer
    return console


async def test_doctor_finds_the_user_groups_of_each_workspace(shell, slack):
    slack.groups["S3"], slack.group_teams["S3"] = ["U2"], "T3"
    result = await shell.run("doctor", "--live", "C1", BOT_APPROVERS="S3")
    assert (result.code, "workspaces T1, T3" in result.out) == (0, True), result.out
    assert "Admins: the org’s admins and owners." in result.out and "skipped    Roles" in result.out


@pytest.mark.parametrize(("reported_team_id", "verdict"), [("T1", "ok"), ("T3", "failed")])
async def test_the_live_check_compares_roles_between_workspaces(shell, slack, reported_team_id, verdict):
    slack.set_user_teams("UADMIN", "T1", "T3")
    body = {"ok": True, "user": slack.users["UADMIN"] | {"team_id": reported_team_id}}
    slack.inject_error("users.info", 200, body, where=lambda call: call.args["user"] == "UADMIN", times=9)
    assert f"{verdict:11}Roles" in (await shell.run("doctor", "--live", "C1")).out


async def test_the_live_check_finds_a_shared_channel_in_each_workspace(shell, slack):
    slack.channels["C1"].teams = ["T1", "T3"]
    body = {"ok": True, "channels": [{"id": "COTHER"}]}
    slack.inject_error("users.conversations", 200, body, where=lambda call: call.args["team_id"] == "T3")
    result = await shell.run("doctor", "--live", "C1")
    assert (result.code, "does not list C1 in T3" in result.out) == (1, True), result.out


async def test_doctor_warns_of_an_install_without_workspaces(shell, slack):
    slack.granted_teams = []
    result = await shell.run("doctor")
    assert (result.code, "must add the app to a workspace" in result.out) == (0, True), result.out


async def test_a_large_spend_report_lists_the_names_of_each_workspace(harness, shell, slack, database_url):
    rows = []
    for index in range(22):
        user_id, team_id = slack.add_user(f"W{index}", f"Name {index}")["id"], ("T1", "T3")[index % 2]
        slack.set_user_teams(user_id, team_id)
        fields = {"user_id": user_id, "channel_id": "C1", "agent_key": "helpdesk", "team_id": team_id}
        rows.append(Spend(month=get_current_month(), usd=Decimal(1), **fields))
    await harness.service.app.db.run(lambda tx: list(map(tx.ledger.add_spend, rows)))
    result = await shell.run("spend", "--by", "person", DATABASE_URL=database_url)
    assert (result.err, result.out.count("Name ")) == ("", 22)
