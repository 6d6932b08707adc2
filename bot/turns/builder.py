"""Builds an immutable turn from queued messages. It can then be submitted any number of times."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import takewhile

from bot import metrics
from bot.access.roles import AccessControl
from bot.access.workspaces import select_workspace
from bot.backends.references import derive_turn_id, encode_message_references, format_log_id
from bot.budgets.monthly_caps import MonthlyCaps
from bot.console.errors import ConsoleRefusalError, SessionNotFoundError
from bot.prompts import confirmation
from bot.prompts.attachments import AttachmentUploader
from bot.prompts.clock import describe_current_time, get_time_zone
from bot.prompts.format import PromptEntry, build_prompt
from bot.prompts.linked_context import LinkReader
from bot.prompts.thread_context import ThreadReader
from bot.runtime.errors import MAX_ERROR_COUNT, classify_error, describe_error
from bot.runtime.installation import Installation
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.sessions.lifecycle import SessionLifecycle
from bot.slack.escaping import truncate_text
from bot.views import notices
from storage.locked_thread import LockedThread
from storage.records import Message
from storage.snapshots import ThreadSnapshot
from storage.states import MessageState, OutcomeKind, ResumeBlock

_MAX_TITLE_LENGTH = 80
_MAX_MENTIONABLE_USERS = 200


@dataclass(frozen=True)
class TurnBuilder:
    installation: Installation
    access: AccessControl
    monthly_caps: MonthlyCaps
    reader: ThreadReader
    uploader: AttachmentUploader
    sessions: SessionLifecycle
    links: LinkReader

    async def build_turn(self, lease: ThreadLease, output: ThreadOutput) -> None:
        batch = _select_batch(lease)
        payer_id, trigger = batch[0].payer_id, batch[0].trigger
        await self._complete_thread(lease, payer_id, trigger.get("agent"))
        checked_agent_key = lease.thread.agent_key
        if reason := await self.access.check_author(payer_id, lease.thread):
            return await self._reject_messages(lease, output, batch, reason)
        if held := [message for message in batch if confirmation.needs_confirmation(lease.thread, message)]:
            if trigger:
                return await _convert_to_context(lease, batch, OutcomeKind.REFUSED, "old_alert")
            return await confirmation.hold_messages(lease, output, held)
        if refusal := await self.monthly_caps.reserve_spend(lease, payer_id):
            return await self._refuse_batch(lease, output, batch, refusal, "monthly_cap")
        # After the reservation, whose retries would otherwise each make a lookup.
        if reason := await self.access.check_delayed_message(batch[-1], lease.thread):
            return await self._reject_messages(lease, output, batch, reason)
        context = await self.reader.read_context(lease, output.outbox, batch)
        if await _add_participants(lease, context.first_ts_by_author):
            return None
        messages = [
            await self.reader.read_entry(each.payload, "context" if trigger else "message") for each in batch
        ]
        title = (
            truncate_text(" ".join(messages[0].text[: 4 * _MAX_TITLE_LENGTH].split()), _MAX_TITLE_LENGTH)
            or None
        )
        zone = get_time_zone(await self.installation.directory.get_user(payer_id))
        if trigger:
            # An app chose the alert's links, so they are not read with the owner's rights.
            entries = [*context.entries, *messages, PromptEntry("message", trigger["prompt"])]
        else:
            output.indicator.show_processing(batch[-1].ts, title)
            entries = (
                await self.links.read_references(lease, output, batch, zone) + context.entries + messages
            )
        try:
            await self.sessions.ensure_session(lease, payer_id, title)
            if lease.thread.agent_key != checked_agent_key:
                # An earlier attempt created the session, for an agent whose rules must be checked first.
                return None
            file_ids = await self.uploader.upload_files(lease, entries, payer_id)
        except SessionNotFoundError:
            raise
        except ConsoleRefusalError as error:
            return await self._refuse_batch(
                lease, output, batch, describe_error(error), classify_error(error)
            )
        await _report_omissions(lease, output, batch, entries)
        return await self._create_turn(lease, batch, entries, file_ids, context.included_ts, zone)

    async def abandon_messages(self, lease: ThreadLease, notice: str) -> None:
        if batch := _select_batch(lease):
            references = encode_message_references(batch)
            lease.queue_notice(f"abandoned:{batch[0].ts}", notice, batch[0].payer_id, messages=references)
            if batch[0].trigger:
                lease.queue_trigger_failure(batch[0].ts, notice)
            await _convert_to_context(lease, batch, OutcomeKind.FAILED, lease.failure_reason)
            if lease.schedule.error_count >= MAX_ERROR_COUNT:
                # One of these messages may be the cause, and would fail every later turn as its context.
                lease.update_thread(
                    pending_context_ts=[ts for ts in lease.thread.pending_context_ts if ts > batch[-1].ts]
                )

    async def _complete_thread(
        self, lease: ThreadLease, payer_id: str, trigger_agent_key: str | None
    ) -> None:
        """Choose the agent and the workspace of a thread without a session. Replace a removed workspace."""
        thread, installation = lease.thread, self.installation
        if not lease.session_id or thread.team_id not in installation.team_ids:
            lease.update_thread(
                team_id=await select_workspace(installation, thread.channel_id, payer_id, thread.team_id)
            )
        if not lease.session_id:
            channel_key = self.access.policies.current.agents_by_channel.get(thread.channel_id)
            lease.update_thread(
                agent_key=trigger_agent_key
                or channel_key
                or thread.agent_key
                or installation.default_agent_key
            )

    async def _reject_messages(
        self, lease: ThreadLease, output: ThreadOutput, batch: Sequence[Message], reason: str
    ) -> None:
        if batch[0].trigger:
            return await self._refuse_batch(lease, output, batch, notices.TRIGGER_REFUSED, reason)
        author_id = batch[0].author_id
        is_bot = (await self.installation.directory.get_user(author_id)).is_bot
        if any(message.is_addressed for message in batch) and not is_bot:
            await output.send_ephemeral_notice(author_id, batch[-1].ts, notices.describe_refusal(reason))

        def remove_author(_: object, locked: LockedThread) -> None:
            for message in locked.find_queued_messages(batch) if is_bot else ():
                locked.convert_to_context(message, "app")
            _finish_unanswered(locked, batch, OutcomeKind.REFUSED, reason)
            if is_bot or not locked.session_id:
                locked.update_thread(
                    participant_ids=[each for each in locked.thread.participant_ids if each != author_id]
                )

        return await lease.commit(remove_author)

    async def _refuse_batch(
        self, lease: ThreadLease, output: ThreadOutput, batch: Sequence[Message], notice: str, reason: str
    ) -> None:
        references = encode_message_references(batch)
        if (
            not await output.post_notice(f"refused:{batch[0].ts}", notice, messages=references)
            and not batch[0].trigger
        ):
            await output.send_direct_notice(batch[0].author_id, notice)
        if batch[0].trigger:
            lease.queue_trigger_failure(batch[0].ts, notice)
        await _convert_to_context(lease, batch, OutcomeKind.REFUSED, reason)

    async def _create_turn(
        self,
        lease: ThreadLease,
        batch: Sequence[Message],
        entries: Sequence[PromptEntry],
        file_ids: list[str],
        context_ts: list[str],
        zone: tzinfo,
    ) -> None:
        """Create none if the messages were edited, deleted or stopped in the meantime."""
        turn_id = derive_turn_id(self.installation.identity.bot_id, batch[0])
        log_id = format_log_id(turn_id, encode_message_references(batch))
        text = build_prompt(entries, log_id, describe_current_time(zone))
        mentioned_ids = sorted(set[str]().union(*(entry.mentioned_user_ids for entry in entries)))

        def start_turn(_: object, locked: LockedThread) -> None:
            stored = locked.find_queued_messages(batch)
            if [message.revision for message in stored] != [message.revision for message in batch]:
                return
            for message in stored:
                locked.update_message(message, state=MessageState.IN_FLIGHT)
            mentionable_ids = list(dict.fromkeys([*locked.session.mentionable_user_ids, *mentioned_ids]))
            locked.update_session(mentionable_user_ids=mentionable_ids[-_MAX_MENTIONABLE_USERS:])
            requester_id = None if batch[0].trigger else batch[0].author_id
            locked.update_session(requester_id=requester_id, resume_block=ResumeBlock.NONE)
            locked.update_thread(last_prompt_ts=batch[-1].ts)
            locked.start_turn(turn_id, text=text, file_ids=file_ids, included_context_ts=context_ts)

        await lease.commit(start_turn)
        if lease.turn:
            metrics.waits.observe(time.time() - batch[0].received_at)


def _select_batch(thread: ThreadSnapshot) -> list[Message]:
    """One author's consecutive messages form one turn. Different authors never share a turn."""
    queued = thread.queued_messages
    return list(takewhile(lambda message: message.author_id == queued[0].author_id, queued))


async def _convert_to_context(
    lease: ThreadLease, batch: Sequence[Message], kind: OutcomeKind, reason: str
) -> None:
    """The next turn includes the messages as context, so that "try again" has a meaning."""

    def finish_batch(_: object, locked: LockedThread) -> None:
        _finish_unanswered(locked, batch, kind, reason)
        locked.add_pending_context(message.ts for message in batch)

    metrics.turns.labels("refused").inc()
    await lease.commit(finish_batch)


def _finish_unanswered(
    locked: LockedThread, batch: Sequence[Message], kind: OutcomeKind, reason: str
) -> None:
    """The thread's owner is whoever does start its session."""
    locked.finish_messages(locked.find_queued_messages(batch), kind, reason)
    if not locked.session_id and locked.thread.owner_id == batch[0].author_id:
        locked.update_thread(owner_id=None)


async def _add_participants(lease: ThreadLease, first_ts_by_author: dict[str, str]) -> bool:
    """Record authors that only Slack's history had. Return True if that makes a queued message context."""
    new_authors = {
        each: ts for each, ts in first_ts_by_author.items() if each not in lease.thread.participant_ids
    }

    def add_authors(_: object, locked: LockedThread) -> bool:
        locked.update_thread(
            participant_ids=list(dict.fromkeys([*locked.thread.participant_ids, *new_authors]))
        )
        context = [
            each
            for each in locked.queued_messages
            if not each.is_addressed and each.ts > min(new_authors.values())
        ]
        for message in context:
            locked.convert_to_context(message, "second_participant")
        return bool(context)

    return bool(new_authors) and await lease.commit(add_authors)


async def _report_omissions(
    lease: ThreadLease, output: ThreadOutput, batch: Sequence[Message], entries: Sequence[PromptEntry]
) -> None:
    """Tell the thread and the agent what the turn lacks."""
    if lease.thread.is_session_loss_unreported:
        await output.post_notice(f"afresh:{lease.session_id}", notices.NEW_SESSION)
        lease.update_thread(is_session_loss_unreported=False)
    for entry in entries:
        entry.text += "".join(f"\n[Could not be passed on: {omission}]" for omission in entry.omissions)
        entry.text = entry.text.lstrip("\n") or "[No text.]"
    if omissions := [omission for entry in entries for omission in entry.omissions]:
        await output.post_notice(f"missing:{batch[0].ts}", notices.describe_omissions(omissions))
