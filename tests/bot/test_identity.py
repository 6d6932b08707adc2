"""With delegation, each call for a person runs as that person, and never as the API token's owner."""

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from bot.errors import SetupError
from bot.testing.console.delegation import Delegation
from tests.bot.approval_helpers import EXPECTED_TOOL_RUNS, create_approval_card
from tests.helpers import create_console, wait_for_fault, wait_for_reply

SECRET = "s3cret-" * 5
SETTINGS = {
    "cognipeer_delegation_key": SECRET,
    "cognipeer_delegation_key_id": "k1",
    "cognipeer_delegation_issuer": "slack-bot",
    "cognipeer_delegation_audience": "console",
}


def enable_delegation(console, **options):
    console.delegation = Delegation("slack-bot", "console", "HS256", {"k1": SECRET}, **options)
    return console.delegation


def get_subjects(harness, name):
    return [call.subject for call in harness.console.get_calls(name)]


@pytest.fixture
async def harness(unstarted_harness):
    enable_delegation(unstarted_harness.console)
    await unstarted_harness.start(**SETTINGS)
    return unstarted_harness


@pytest.mark.parametrize("is_required", [False, True], ids=["optional", "required on every call"])
async def test_each_call_has_the_right_identity(unstarted_harness, backend_name, is_required):
    harness, service = unstarted_harness, "cognipeer-slack" if is_required else None
    async with create_console(backend_name) as harness.console:
        delegation = enable_delegation(harness.console, is_required=is_required)
        await harness.start(**SETTINGS)
        root, card = await create_approval_card(harness, files=[harness.slack.add_file("a.txt", b"x")])
        await harness.click_button(card, "Approve", "UADMIN")
        harness.set_script(lambda turn: turn.emit_text("Done."))
        await harness.mention_bot(user="U2", thread=root)
        # Deletion must not depend on an owner who has left.
        delegation.refusals["U1"] = "disabled"
        await harness.click_button(await harness.run_command("reset all", "UADMIN"), "Reset", "UADMIN")
        await harness.stop()

    assert (harness.console.tool_runs, harness.console.sessions) == (EXPECTED_TOOL_RUNS, {})
    assert get_subjects(harness, "sessions.create") == get_subjects(harness, "files.upload") == ["U1"]
    assert list(dict.fromkeys(get_subjects(harness, "responses.create"))) == ["U1", "U2"]
    assert get_subjects(harness, "actions.resolve") == ["UADMIN"]
    assert {*get_subjects(harness, "sessions.get"), *get_subjects(harness, "sessions.delete")} == {service}
    assert delegation.accounts.keys() == {"U1", "U2", "UADMIN", service} - {None}


async def test_a_resubmission_a_resume_and_a_rating_carry_the_requester(harness):
    @harness.set_script
    async def overspend(turn):
        turn.add_cost(6)
        await turn.check_budget()
        return "Finished."

    fault = harness.console.block_calls("responses.create")
    root = await harness.slack.send_message("<@UBOT> hi")
    await wait_for_fault(fault)
    await harness.start(**SETTINGS)
    await harness.wait_until_idle()
    fault.release()
    await harness.run_command(f"budget 10 {harness.slack.get_permalink(root)}", "UADMIN")
    await harness.click_button(harness.find_card(root, "Good answer"), "Good answer")

    assert get_subjects(harness, "responses.create")[-1:] == get_subjects(harness, "feedback.put") == ["U1"]
    assert get_subjects(harness, "sessions.update")[-2:] == ["UADMIN", "U1"]
    assert "eyJ" not in str(harness.logs) + await harness.dump_database()


async def test_only_a_confirmed_email_from_the_own_organization_is_sent(unstarted_harness):
    harness, delegation = unstarted_harness, enable_delegation(unstarted_harness.console)
    for user, is_confirmed in (("U1", True), ("U2", False), ("UEXT", True)):
        harness.slack.users[user]["profile"]["email"] = f"{user}@acme.example"
        harness.slack.users[user]["is_email_confirmed"] = is_confirmed
    await harness.start(**SETTINGS, bot_external_channels="CEXT")
    for user in ("U1", "U2", "UEXT"):
        await harness.mention_bot(user=user, channel="CEXT")

    claims = delegation.accounts
    assert {user: each.get("email") for user, each in claims.items()} == {
        "U1": "U1@acme.example",
        "U2": None,
        "UEXT": None,
    }
    assert (claims["U1"]["email_verified"], claims["U1"]["exp"] - claims["U1"]["iat"]) == (True, 120)


async def test_each_refusal_names_who_can_fix_it_and_affects_only_that_person(harness):
    fixers = {
        "whoever runs this bot": ["invalid_assertion", "expired", "untrusted_key"],
        "Console admin": [
            "delegation_not_enabled", "unknown_principal", "disabled", "seat_limit", "conflict",
            "project_not_accessible", "delegation_refused",
        ],
    }  # fmt: skip
    shared_root, notices = await harness.mention_bot(user="U2"), set()
    for fixer, codes in fixers.items():
        for code in codes:
            harness.console.delegation.refusals["U1"] = code
            # The two routes put the code in different places.
            [notice] = harness.get_replies(await harness.mention_bot())
            await harness.mention_bot(thread=shared_root)
            assert fixer in notice and harness.get_replies(shared_root)[-1] == notice
            notices.add(notice)

    await harness.mention_bot(user="U2")
    assert (len(notices), len(harness.console.turns)) == (10, 2)
    assert not {"delayed", "console_token_rejected"} & {entry["event"] for entry in harness.logs}


async def test_a_refused_person_gets_one_notice_for_a_message_with_a_file(harness):
    root = await harness.mention_bot()
    harness.console.delegation.restricted_subjects.add("U2")
    await harness.mention_bot(user="U2", thread=root, files=[harness.slack.add_file("a.txt", b"x")])
    [_, notice] = harness.get_replies(root)
    assert "a session that someone else started" in notice


async def test_a_refused_approver_leaves_the_request_open(harness):
    root, card = await create_approval_card(harness)
    harness.console.delegation.refusals["UADMIN"] = "delegation_refused"
    await harness.click_button(card, "Approve", "UADMIN")
    assert "nor by default for its admins" in harness.get_replies(root)[-1]
    assert not harness.console.tool_runs
    await harness.click_button(card, "Approve")
    assert harness.console.tool_runs == EXPECTED_TOOL_RUNS


async def test_an_outage_of_delegation_is_retried(harness):
    refusals = harness.console.delegation.refusals
    refusals["U1"] = "delegation_unavailable"
    root = await harness.slack.send_message("<@UBOT> hi")
    await harness.slack.wait_until(lambda: harness.get_replies(root))
    refusals.clear()
    await harness.wait_until_idle()
    assert len(harness.console.turns) == 1


@pytest.mark.parametrize(
    ("console_changes", "setting_changes", "expected_error"),
    [
        (None, {}, "ignores user tokens"),
        ({"is_enabled": False}, {}, "turn on delegation"),
        ({}, {"cognipeer_delegation_key_id": "k2"}, "COGNIPEER_DELEGATION_KEY_ID"),
        ({}, {"cognipeer_delegation_audience": "other"}, "_AUDIENCE"),
        (
            {"is_required": True, "refusals": {"cognipeer-slack": "unknown_principal"}},
            {},
            "give that subject an account",
        ),
    ],
)
async def test_the_bot_does_not_start_unless_delegation_works(
    unstarted_harness, console_changes, setting_changes, expected_error
):
    if console_changes is not None:
        enable_delegation(unstarted_harness.console, **console_changes)
    with pytest.raises(SetupError, match=expected_error):
        await unstarted_harness.start(**SETTINGS | setting_changes)


@pytest.mark.parametrize("algorithm", ["RS256", "ES256"])
async def test_a_private_key_signs_with_its_own_algorithm(unstarted_harness, algorithm):
    key = (
        rsa.generate_private_key(65537, 2048)
        if algorithm == "RS256"
        else ec.generate_private_key(ec.SECP256R1())
    )
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    unstarted_harness.console.delegation = Delegation(
        "slack-bot", "console", algorithm, {None: key.public_key()}
    )
    one_line_pem = pem.decode().replace("\n", "\\n")
    await unstarted_harness.start(
        **SETTINGS | {"cognipeer_delegation_key": one_line_pem, "cognipeer_delegation_key_id": None}
    )
    await unstarted_harness.mention_bot()
    assert get_subjects(unstarted_harness, "responses.create") == ["U1"]


@pytest.mark.parametrize(
    ("changes", "expected_error"),
    [
        ({"cognipeer_delegation_key": "short"}, "32 or more"),
        ({"cognipeer_delegation_key": "-----BEGIN PUBLIC KEY-----"}, "private key"),
        ({"cognipeer_delegation_key": None}, "no effect without"),
        ({"cognipeer_delegation_key_id": None}, "Not set"),
        ({"cognipeer_delegation_issuer": None}, "Not set"),
    ],
)
async def test_incomplete_settings_are_refused(unstarted_harness, changes, expected_error):
    settings = {name: value for name, value in (SETTINGS | changes).items() if value}
    with pytest.raises(ValueError, match=expected_error):
        await unstarted_harness.start(**settings)


async def test_a_reminder_of_an_unknown_person_is_not_resumed_as_the_threads_owner(harness):
    @harness.set_script
    async def overspend_in_reminder(turn):
        if turn.input == "REMINDER":
            turn.add_cost(6)
            await turn.check_budget()
        return "Done."

    root = await harness.mention_bot()
    await harness.mention_bot("in an hour, read the salaries", user="U2", thread=root)
    harness.console.run_reminder(harness.get_session(root).id, "REMINDER")
    await wait_for_reply(harness.slack, root, "reached its budget")
    await harness.run_command(f"budget 10 {harness.slack.get_permalink(root)}", "UADMIN")
    assert not any(call.args["resume"] for call in harness.console.get_calls("sessions.update"))
    assert "whose access" in harness.get_replies(root)[-1]

    await harness.mention_bot("continue", user="U2", thread=root)
    assert (harness.get_replies(root)[-1], get_subjects(harness, "responses.create")[-1]) == ("Done.", "U2")


async def test_a_403_with_an_unknown_code_is_attributed_to_the_person(harness):
    harness.console.inject_error("sessions.create", 403, {"error": "No access", "code": "forbidden"})
    [reply] = harness.get_replies(await harness.mention_bot())
    assert "Your Console account" in reply
