"""Writes an answer to its thread exactly once, whatever part of it is there already.

The metadata of each finished message holds its end offset in the answer and a digest of the answer up to
that offset. So the same code ends a stream, corrects one whose deltas were wrong, and recovers after a crash.
"""

import hashlib
import html
from collections import deque
from dataclasses import dataclass, field, replace

from bot.slack.client import Json, SlackRefusalError
from bot.slack.concurrency import process_text
from bot.slack.escaping import escape_mrkdwn, truncate_text
from bot.slack.markdown import Piece, SplitBoundary, split_markdown
from bot.slack.outbox import Outbox, build_metadata, get_payload
from bot.slack.status_indicator import StatusIndicator
from bot.slack.tasks import (
    CONTINUED,
    StreamContent,
    Tasks,
    build_chunks,
    build_task_blocks,
    close_tasks,
    read_tasks,
)

# Slack caps a message near 12,000 characters, task cards and footer included.
PIECE_LIMIT = 10_500
# The error codes for a stream that Slack has ended: on expiry, or when someone pressed Stop.
STREAM_ENDED_CODES = ("message_not_in_streaming_state", "stopped_by_user")
_PLAIN_PIECE_LIMIT = 3_900
_MAX_NOTIFICATION_LENGTH = 300
_BLOCK_ERROR_CODES = {"invalid_blocks", "msg_blocks_too_long", "msg_too_long", "msg_blocks_too_many"}


@dataclass
class ReplyMessage:
    """One message of the reply. `shown` is a stream's text, or None if it is unknown.

    `tasks` are the calls that the message shows. `is_own_stream` is set if this process streamed it.
    """

    ts: str
    streaming: bool = False
    shown: str | None = None
    end: int = 0
    digest: str = ""
    is_last: bool = False
    end_boundary: SplitBoundary | None = None
    tasks: Tasks = field(default_factory=dict)
    is_own_stream: bool = False
    is_opening: bool = False  # Posted by `post_opening`, without quota reserved for an edit.


@dataclass(frozen=True)
class ReplyEnding:
    """The final state of a message: its note, buttons and tasks, and the thread's status.

    `open_task_status` replaces the status of each task that is still in progress.
    """

    is_last: bool = False
    note: str = ""
    buttons: list[Json] = field(default_factory=list)
    status: str = "processing"
    tasks: Tasks = field(default_factory=dict)
    open_task_status: str = CONTINUED

    @property
    def blocks(self) -> list[Json]:
        note_element = {"type": "mrkdwn", "text": self.note, "verbatim": True}
        return ([{"type": "context", "elements": [note_element]}] if self.note else []) + self.buttons

    @property
    def closed_tasks(self) -> Tasks:
        return close_tasks(self.tasks, self.open_task_status)


def build_message(text: str, ending: ReplyEnding) -> Json:
    """Return the `text` and `blocks` arguments of a post or an update."""
    task_blocks = build_task_blocks(ending.closed_tasks)
    summary = text[: 2 * _MAX_NOTIFICATION_LENGTH] or ", ".join(block["title"] for block in task_blocks)
    notification = escape_mrkdwn(truncate_text(" ".join(summary.split()), _MAX_NOTIFICATION_LENGTH))
    text_blocks = [{"type": "markdown", "text": text}] if text.strip() else []
    return {"text": notification or "…", "blocks": task_blocks + text_blocks + ending.blocks}


def _compute_digest(text: str, end: int) -> str:
    return hashlib.sha256(text[:end].encode(errors="replace")).hexdigest()[:16]


def _split_without_blanks(
    text: str, limit: int, start: int, start_boundary: SplitBoundary | None = None
) -> list[Piece]:
    return [piece for piece in split_markdown(text, limit, start, start_boundary) if piece.text.strip()]


class Reply:
    """All text must have its mentions escaped. Untagged messages after `after_ts` count as its streams."""

    def __init__(
        self, outbox: Outbox, indicator: StatusIndicator, key: str, after_ts: str, *, is_recovering: bool
    ) -> None:
        self.outbox = outbox
        self.indicator = indicator
        self.key = key
        self.messages: list[ReplyMessage] = []
        self.is_recovering = is_recovering
        # Ids that recovery reads back from the metadata of each message of the reply.
        self.references: Json = {}
        self._after_ts = after_ts

    async def recover_messages(self) -> None:
        """If `is_recovering`, rebuild `messages` from the thread's messages."""
        if not self.is_recovering:
            return
        self.messages = []
        for posted in await self.outbox.list_own_messages():
            payload, ts = get_payload(posted), posted["ts"]
            if payload.get("key") == self.key:
                progress = (payload.get("end", 0), payload.get("digest", ""), payload.get("last", False))
                self.messages.append(ReplyMessage(ts, False, None, *progress, tasks=read_tasks(posted)))
            elif not payload and not posted.get("files") and ts > self._after_ts:
                self.messages.append(ReplyMessage(ts, streaming=True, tasks=read_tasks(posted)))
        self.is_recovering = False

    async def write_answer(self, text: str, ending: ReplyEnding) -> None:
        """Make the reply consist of `text` and its task cards. With neither, it has no messages."""
        await self.recover_messages()
        superseded: deque[ReplyMessage] = deque()
        if self._needs_unavailable_edit(text):
            # After a crash before the deletion, recovery edits the opening and deletes the rest instead.
            superseded, self.messages = deque(self.messages), []
        await self._write_pieces(text, ending)
        await self._delete_messages(superseded)

    def _needs_unavailable_edit(self, text: str) -> bool:
        """The final text can lack what the agent wrote before a tool call."""
        is_opening_outdated = any(
            each.is_opening and not self._is_up_to_date(each, text) for each in self.messages
        )
        return is_opening_outdated and self.outbox.slack.rate_limiter.get_remaining_quota("chat.update") < 1

    async def _write_pieces(self, text: str, ending: ReplyEnding) -> None:
        outdated, start, start_boundary = deque(self.messages), 0, None
        while outdated and self._is_up_to_date(outdated[0], text):
            message = outdated.popleft()
            start, start_boundary = message.end, message.end_boundary
        task_groups = self._group_tasks(outdated, ending.tasks)
        pieces = await process_text(_split_without_blanks, text, PIECE_LIMIT, start, start_boundary)
        if not text and len(outdated) == len(self.messages) and any(task_groups):
            pieces = [Piece(0, 0, "", "", "")]
        for index, piece in enumerate(pieces):
            if piece is pieces[-1]:
                piece_ending = replace(ending, tasks=_merge_tasks(task_groups[index:]))
            else:
                tasks = _merge_tasks(task_groups[index : index + 1])
                piece_ending = ReplyEnding(tasks=tasks, open_task_status=ending.open_task_status)
            if outdated and await self.finalize_message(outdated[0], text, piece, piece_ending):
                outdated.popleft()
                continue
            # A message that cannot be edited would leave the ones after it out of order.
            await self._delete_messages(outdated)
            if not await self._post_blocks(text, piece, piece_ending):
                remaining_tasks = _merge_tasks(task_groups[index:])
                return await self._post_plain_text(text, piece.start, replace(ending, tasks=remaining_tasks))
        await self._delete_messages(outdated)
        return None

    async def finalize_message(
        self, message: ReplyMessage, text: str, piece: Piece, ending: ReplyEnding
    ) -> bool:
        """Finalize `message` with `piece` and `ending`. Return False if it cannot be edited."""
        digest = _compute_digest(text, piece.end)
        metadata = self._build_metadata(piece, digest, ending)
        if not (message.streaming and await self._complete_stream(message, piece, ending, metadata)):
            if message.is_own_stream and not ending.is_last:
                self.indicator.refresh_status()
            content = build_message(piece.text, ending)
            if not content["blocks"] or not await self.outbox.update_message(message.ts, content, metadata):
                return False
        message.end, message.end_boundary, message.digest = piece.end, piece.end_boundary, digest
        message.is_last, message.tasks = ending.is_last, ending.closed_tasks
        return True

    async def post_opening(self, text: str) -> None:
        """Post `text`, which ends at a block boundary, as the finished first message. It is best-effort."""
        digest, ending = _compute_digest(text, len(text)), ReplyEnding()
        metadata = self._build_metadata(Piece(0, len(text), "", "", text), digest, ending)
        ts = await self.outbox.post_message(
            build_message(text.rstrip(), ending), metadata, is_best_effort=True
        )
        self.messages.append(ReplyMessage(ts, end=len(text), digest=digest, is_opening=True))

    async def end_stream(self, message: ReplyMessage) -> None:
        if message.streaming:
            await self.outbox.end_stream(message.ts)
        message.streaming, self.indicator.status = False, None

    def _group_tasks(self, outdated: deque[ReplyMessage], latest_tasks: Tasks) -> list[Tasks]:
        """Return the tasks of each outdated message, with `latest_tasks` added to the last one."""
        groups = [message.tasks for message in outdated] or [{}]
        # A reply that was never streamed has no cards.
        if any(message.is_own_stream or message.tasks for message in self.messages):
            earlier_tasks = _merge_tasks(
                [message.tasks for message in self.messages[: -1 if outdated else None]]
            )
            groups[-1] = groups[-1] | {
                card_id: task
                for card_id, task in latest_tasks.items()
                if card_id in groups[-1]
                or card_id not in earlier_tasks
                or earlier_tasks[card_id].status == CONTINUED
            }
        return groups

    async def _complete_stream(
        self, message: ReplyMessage, piece: Piece, ending: ReplyEnding, metadata: Json
    ) -> bool:
        """Stop the stream. Return True if it now holds `piece`, and False if it needs an update."""
        shown, message.shown = message.shown, None
        if shown is not None and piece.text.startswith(shown):
            content = StreamContent(piece.text, ending.closed_tasks, piece.start, piece.opening)
            chunks, _ = build_chunks(content, len(shown), message.tasks, is_end_boundary=True)
            await self.outbox.check_lease()
            try:
                await self.outbox.slack.call(
                    "chat.stopStream",
                    channel=self.outbox.channel,
                    ts=message.ts,
                    chunks=chunks or None,
                    blocks=ending.blocks or None,
                    metadata=metadata,
                    session_status=ending.status,
                )
            except SlackRefusalError as refusal:
                message.streaming = refusal.code not in STREAM_ENDED_CODES
            else:
                message.streaming = False
                self.indicator.set_by_stream(ending.status)
                return True
        await self.end_stream(message)
        return False

    async def _post_blocks(self, text: str, piece: Piece, ending: ReplyEnding) -> bool:
        """Return False if Slack refuses the blocks."""
        metadata = self._build_metadata(piece, _compute_digest(text, piece.end), ending)
        try:
            await self.outbox.post_message(build_message(piece.text, ending), metadata)
        except SlackRefusalError as refusal:
            if refusal.code not in _BLOCK_ERROR_CODES:
                raise
            return False
        return True

    async def _post_plain_text(self, text: str, start: int, ending: ReplyEnding) -> None:
        pieces = await process_text(_split_without_blanks, text, _PLAIN_PIECE_LIMIT, start)
        pieces = pieces or [Piece(start, len(text), "", "", "")]
        for piece in pieces:
            piece_ending = ending if piece is pieces[-1] else ReplyEnding()
            cards = build_task_blocks(piece_ending.closed_tasks)
            card_lines = "\n".join(f"[{card['title']}: {card['status']}]" for card in cards)
            # Without `link_names` a bare `@channel` is inert, so code keeps its exact characters.
            parts = [html.escape(part, quote=False) for part in (piece.text, card_lines)]
            plain_text = "\n\n".join(filter(None, [*parts, piece_ending.note])).rstrip()
            metadata = self._build_metadata(piece, _compute_digest(text, piece.end), piece_ending)
            await self.outbox.post_message({"text": plain_text, "mrkdwn": False}, metadata)

    async def _delete_messages(self, messages: deque[ReplyMessage]) -> None:
        while messages:
            message = messages.popleft()
            if message.streaming:
                await self.end_stream(message)
            await self.outbox.delete_message(message.ts)

    def _build_metadata(self, piece: Piece, digest: str, ending: ReplyEnding) -> Json:
        return build_metadata(self.key, end=piece.end, digest=digest, last=ending.is_last, **self.references)

    @staticmethod
    def _is_up_to_date(message: ReplyMessage, text: str) -> bool:
        is_ending_correct = message.is_last == (message.end >= len(text))
        return (
            message.end <= len(text)
            and is_ending_correct
            and message.digest == _compute_digest(text, message.end)
        )


def _merge_tasks(groups: list[Tasks]) -> Tasks:
    return {card_id: task for tasks in groups for card_id, task in tasks.items()}
