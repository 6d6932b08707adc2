"""`message.*` events alone serve every mention, except the one that invites the bot."""

from tests.helpers import echo_messages


async def test_mentions_are_answered_without_the_mention_event(harness, slack):
    slack.unsubscribed_events.add("app_mention")
    harness.set_script(echo_messages)
    root = await harness.mention_bot("one")
    await harness.mention_bot("two", user="U2", thread=root)
    await slack.edit_message(await harness.send_message("three", thread=root), "<@UBOT> three")
    await harness.wait_until_idle()
    assert (len(root.envelopes), harness.get_replies(root)) == (1, ["Re: one", "Re: two", "Re: three"])


async def test_the_mention_that_invites_the_bot_is_answered(harness, slack):
    slack.add_channel("CNEW", members=["U1"])
    root = await slack.send_message("<@UBOT> hi", channel="CNEW")
    await slack.invite_bot(root)
    await harness.wait_until_idle()
    assert (root.envelopes, harness.get_replies(root)) == ([], ["Done."])
