"""Posts a turn's outcome in its thread: the text, a note on any failure, and the files."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable
from dataclasses import dataclass, replace
from functools import partial

import structlog

from bot.backends.outcome import Ending, Outcome
from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleRefusalError
from bot.runtime.ephemeral import ReplyTarget, send_private_reply
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.runtime.transfers import FileTransfers, TransferError
from bot.slack import files
from bot.slack.client import SlackRefusalError
from bot.slack.concurrency import process_text
from bot.slack.live import MAX_ANSWER_LENGTH, LiveReply
from bot.slack.markdown import split_markdown
from bot.slack.reasoning import strip_reasoning
from bot.slack.reply import ReplyEnding
from bot.slack.tasks import CONTINUED
from bot.views import notices
from bot.views.blocks import Panel
from bot.views.feedback import build_feedback_buttons

log = structlog.get_logger()

_PREVIEW_LENGTH = 3_000
_OPEN_TASK_STATUSES = {Ending.FAILED: "error", Ending.CANCELLED: "error", Ending.REQUIRES_ACTION: CONTINUED}


@dataclass(frozen=True)
class AnswerDelivery:
    console: ConsoleClient
    transfers: FileTransfers

    async def deliver_answer(
        self,
        lease: ThreadLease,
        output: ThreadOutput,
        outcome: Outcome,
        live: LiveReply,
        *,
        supports_feedback: bool,
    ) -> str | None:
        """Return the error code if Slack refuses the answer."""
        outcome = replace(outcome, text=await process_text(strip_reasoning, outcome.text))
        if outcome.ending is Ending.CANCELLED and not lease.current_turn.is_stopped:
            await lease.reload_snapshot()
        is_stopped = outcome.ending is Ending.CANCELLED and lease.current_turn.is_stopped
        # A run that failed or was cancelled has no text, but what users have already read should stay.
        keeps_streamed_text = (
            not outcome.is_stored
            and outcome.code != "guardrail_block"
            and live.reply.messages
            and not live.is_truncated
        )
        answer = outcome.text.strip() or (live.text if keeps_streamed_text else "")
        text, note = _compose_message(outcome, answer, is_stopped=is_stopped)
        can_be_rated = (
            supports_feedback and answer and outcome.ending is Ending.ANSWERED and outcome.answer_id
        )
        ending = ReplyEnding(
            note=note,
            buttons=[build_feedback_buttons(lease.current_turn.id)] if can_be_rated else [],
            status="suspended"
            if outcome.ending in (Ending.REQUIRES_ACTION, Ending.BUDGET_REACHED)
            else "active",
        )
        try:
            await live.finish_reply(text, ending, _OPEN_TASK_STATUSES.get(outcome.ending, "complete"))
        except SlackRefusalError as refusal:
            log.warning("answer_refused", code=refusal.code)
            if lease.session.requester_id and not is_stopped:
                notice = Panel(notices.describe_refused_answer(output.build_permalink(), refusal.code))
                await send_private_reply(
                    output.outbox.slack, lease.session.requester_id, ReplyTarget(), notice
                )
            return refusal.code
        if len(answer) > MAX_ANSWER_LENGTH:
            await self._attach_file(
                lease, output, "answer", "answer.md", partial(_encode_text, outcome.text or answer)
            )
        for file in outcome.files:
            download_file = partial(self.console.download_file, lease.session.session_id, file.id)
            await self._attach_file(lease, output, file.id, file.name, download_file)
        return None

    async def _attach_file(
        self,
        lease: ThreadLease,
        output: ThreadOutput,
        key: str,
        name: str,
        read_content: Callable[[], AsyncIterable[bytes]],
    ) -> None:
        """An upload takes no metadata, so Slack's id for the file is stored before the file is shared."""

        async def share_file(_is_retry: bool) -> None:
            if stored_id := lease.current_turn.uploads.get(key):
                messages = await output.outbox.list_own_messages()
                if any(
                    file.get("id") == stored_id for message in messages for file in message.get("files", [])
                ):
                    return
            async with files.spool_content(read_content()) as spool:
                if not spool.size:
                    raise TransferError("empty")
                file_id = await files.upload_file(output.outbox.slack, name, spool)
            await lease.commit(
                lambda _, locked: locked.update_turn(uploads=locked.current_turn.uploads | {key: file_id})
            )
            await lease.check_epoch()
            await files.share_file(
                output.outbox.slack, file_id, name, lease.thread.channel_id, lease.thread.root_ts
            )

        try:
            await self.transfers.run_with_retry(lease.session.session_id, share_file)
        except (TransferError, SlackRefusalError, ConsoleRefusalError) as error:
            await output.post_notice(
                f"unattached:{lease.current_turn.id}:{key}", notices.describe_failed_upload(name, error.code)
            )


def _compose_message(outcome: Outcome, answer: str, *, is_stopped: bool) -> tuple[str, str]:
    """Return the reply's text and the note below it."""
    text, note = answer, notices.STOPPED if is_stopped else _describe_ending(outcome)
    if len(answer) > MAX_ANSWER_LENGTH:
        text = split_markdown(answer[: 2 * _PREVIEW_LENGTH], _PREVIEW_LENGTH)[0].text
        note = f"{notices.ANSWER_IS_FILE} {note}".strip()
    if outcome.warnings:
        note = f"{note}\n{notices.describe_warnings(outcome.warnings)}".strip()
    return (text, note) if text or is_stopped else (note, "")


def _describe_ending(outcome: Outcome) -> str:
    if outcome.ending is Ending.FAILED:
        return notices.describe_failure(outcome.code, outcome.status, outcome.error_type)
    if outcome.ending is Ending.CANCELLED:
        return notices.CANCELLED_ELSEWHERE
    if outcome.ending is Ending.LIMIT_REACHED:
        return notices.describe_limit(outcome.code)
    if outcome.is_partial:
        return notices.ANSWER_TRUNCATED
    is_empty = outcome.ending is Ending.ANSWERED and not outcome.text.strip() and not outcome.files
    return notices.EMPTY_ANSWER if is_empty else ""


async def _encode_text(text: str) -> AsyncGenerator[bytes]:
    yield text.encode(errors="replace")
