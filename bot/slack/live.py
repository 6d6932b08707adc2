"""Shows an answer while it is generated: as a stream or, failing that, as an initial partial reply."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from functools import reduce

import structlog

from bot import metrics
from bot.slack.answer_text import AnswerBuffer, render_answer
from bot.slack.client import Json, SlackError, SlackRateLimitError, SlackRefusalError, SlackUnavailableError
from bot.slack.concurrency import process_text, wait_for_event
from bot.slack.directory import User
from bot.slack.fences import advance_fence, find_paragraph_end
from bot.slack.markdown import Piece, SplitBoundary, find_boundary, split_markdown, split_window
from bot.slack.outbox import build_metadata
from bot.slack.rate_limiter import Reservation
from bot.slack.reply import PIECE_LIMIT, STREAM_ENDED_CODES, Reply, ReplyEnding, ReplyMessage, build_message
from bot.slack.tasks import StreamContent, Tasks, build_chunks, is_sentence_end, record_call

log = structlog.get_logger()

# A longer answer is uploaded as a file.
MAX_ANSWER_LENGTH = 100_000
# Beyond this length a stream gets complete blocks only, so that it can end at a block boundary.
_COMPLETE_BLOCKS_THRESHOLD = 8_000
_PARTIAL_REPLY_LENGTH = 100
# Without quota, the initial partial reply will most likely never be posted.
_PARTIAL_REPLY_LENGTH_WITHOUT_QUOTA = 25
_MAX_PARTIAL_REPLY_LENGTH = 2_000
_MAX_PARTIAL_REPLY_DELAY = 5
_MIN_APPEND_INTERVAL = 0.3
_START_RETRY_INTERVAL = 1.0
_APPEND_TIMEOUT = 3.0
# After Stop is pressed, a permitted stop gets this long to end the turn before a new stream starts.
_STOP_GRACE_PERIOD = 1.0
# Seconds without a delta after which a card may follow the text: with final punctuation, and without.
_SENTENCE_END_DELAY = 0.25
_UNPUNCTUATED_END_DELAY = 1.5


class LiveReply:
    """Call `add_text` and `add_task` during the turn, and then `finish_reply` or `abandon_reply`."""

    def __init__(
        self, reply: Reply, recipient: User, mentionable: Collection[str], stream_seconds: float
    ) -> None:
        self.reply = reply
        self.delta_count = 0
        # Set once deltas are no longer read. A later one could have retracted `text` as reasoning.
        self.is_truncated = False
        self._is_streaming_enabled = True
        self._slack = reply.outbox.slack
        self._recipient = recipient
        self._mentionable = mentionable
        self._stream_seconds = stream_seconds
        self._buffer = AnswerBuffer(mentionable)
        self._last_delta_at = 0.0
        # The calls for the current message, and the offset and boundary at which that message starts.
        self._tasks: Tasks = {}
        self._start = 0
        self._start_boundary = SplitBoundary()
        # Pieces from `_start` on whose end is already determined.
        self._complete_pieces: deque[Piece] = deque()
        self._window_length = PIECE_LIMIT
        self._changed = asyncio.Event()
        self._ended = asyncio.Event()
        self._reservation: Reservation | None = None
        self._display_task: asyncio.Task[None] | None = None

    @property
    def text(self) -> str:
        return self._buffer.get_text()

    @property
    def can_stream(self) -> bool:
        # A stream that is starting may itself have used the last of the quota.
        has_started = bool(self._reservation or self.reply.messages)
        return self._is_streaming_enabled and (
            has_started or self._slack.rate_limiter.get_remaining_quota("chat.startStream") >= 1
        )

    @property
    def _can_post_paragraph(self) -> bool:
        return (
            not self.reply.messages
            and self._buffer.length < _MAX_PARTIAL_REPLY_LENGTH
            and self._slack.rate_limiter.has_spare_posts()
        )

    @property
    def _is_interrupted(self) -> bool:
        return self._ended.is_set() or self._buffer.is_retracted

    def add_text(self, delta: str) -> bool:
        """Return whether more deltas are needed. Without a stream few are, and each costs CPU to read."""
        self.delta_count += 1
        self._last_delta_at = time.monotonic()
        self._buffer.append(delta)
        self._notify_change()
        if self.can_stream or (self._can_post_paragraph and not find_paragraph_end(self.text)):
            return True
        has_quota = self._slack.rate_limiter.get_remaining_quota("chat.update") >= 1
        min_length = _PARTIAL_REPLY_LENGTH if has_quota else _PARTIAL_REPLY_LENGTH_WITHOUT_QUOTA
        self.is_truncated = self._buffer.length >= min_length
        return not self.is_truncated

    def add_task(self, call_id: str, name: str, status: str) -> None:
        record_call(self._tasks, call_id, name, status, len(self.text))
        self._notify_change()

    async def finish_reply(self, text: str, ending: ReplyEnding, open_tasks: str = "complete") -> None:
        """Replace the deltas with `text`. Calls that are still in progress get the status `open_tasks`."""
        await self._stop_display()
        final_text = await process_text(render_answer, text, self._mentionable)
        if not self.reply.messages and final_text:
            metrics.replies.labels("whole").inc()
        ending = replace(ending, is_last=True, tasks=dict(self._tasks), open_task_status=open_tasks)
        await self.reply.write_answer(final_text, ending)

    async def abandon_reply(self) -> None:
        """Stop any open stream. A later attempt recovers the messages and completes them."""
        if self._display_task:
            self._display_task.cancel()
        self._release_quota()
        for message in self.reply.messages:
            if message.streaming:
                with contextlib.suppress(SlackError, TimeoutError):
                    async with asyncio.timeout(2):
                        await self.reply.end_stream(message)

    def _notify_change(self) -> None:
        self._changed.set()
        self._display_task = self._display_task or asyncio.create_task(self._display())

    async def _stop_display(self) -> None:
        self._ended.set()
        self._changed.set()
        if self._display_task:
            await self._display_task
        self._release_quota()

    def _reserve_quota(self, start_method: str, end_method: str) -> bool:
        self._release_quota()
        self._reservation = self._slack.rate_limiter.reserve_calls(start_method, end_method)
        if self._reservation:
            self._reservation.release(start_method)
        return self._reservation is not None

    def _release_quota(self) -> None:
        if self._reservation:
            self._reservation.release_all()

    async def _display(self) -> None:
        try:
            await self.reply.recover_messages()
            # The messages of an earlier attempt are completed by `finish_reply`.
            self._is_streaming_enabled = not self.reply.messages
            while self._is_streaming_enabled and not self._is_interrupted:
                self._changed.clear()
                self._is_streaming_enabled = await self._stream_next_message()
            await self._post_partial_reply()
        except SlackUnavailableError:
            self.reply.is_recovering, self.reply.indicator.status = True, None
        except SlackError as error:
            log.info("live_reply_ended", code=error.code)
        self._is_streaming_enabled = False

    async def _stream_next_message(self) -> bool:
        """Stream one message, or wait for content or quota. Return whether streaming should continue."""
        has_text = len(self.text) > self._start
        if self._start >= MAX_ANSWER_LENGTH:
            return False
        if not has_text and not self._tasks:
            await self._changed.wait()
        elif self._reserve_quota("chat.startStream", "chat.stopStream"):
            message = await self._start_stream()
            return message is not None and await self._run_stream(message)
        elif has_text and not self.reply.messages:
            return False
        else:
            await wait_for_event(self._ended, _START_RETRY_INTERVAL)
        return True

    async def _post_partial_reply(self) -> None:
        delay = _MIN_APPEND_INTERVAL
        while not self.reply.messages and not await wait_for_event(self._ended, delay):
            if not self._can_post_paragraph:
                delay = min(4 * delay, _MAX_PARTIAL_REPLY_DELAY)
            if self.text and self._reserve_quota("chat.postMessage", "chat.update"):
                text = split_markdown(self.text[:_MAX_PARTIAL_REPLY_LENGTH] + " …", PIECE_LIMIT)[0].text
                with contextlib.suppress(SlackRateLimitError):
                    metadata = build_metadata(self.reply.key, **self.reply.references)
                    ts = await self.reply.outbox.post_message(
                        build_message(text, ReplyEnding()), metadata, is_best_effort=True
                    )
                    self.reply.messages.append(ReplyMessage(ts))
                    metrics.replies.labels("first_words").inc()
                    return
                self._release_quota()
            elif self._can_post_paragraph:
                await self._post_first_paragraph()

    async def _post_first_paragraph(self) -> None:
        """A finished message needs no edit. The rest of the answer follows it as a second one."""
        end = find_paragraph_end(self.text)
        if end and self._slack.rate_limiter.acquire_spare_post(self.reply.outbox.channel):
            with contextlib.suppress(SlackRateLimitError):
                await self.reply.post_opening(self.text[:end])
                metrics.replies.labels("first_words").inc()

    async def _start_stream(self) -> ReplyMessage | None:
        text, chunks, tasks = self._prepare_chunks("", {})
        try:
            ts = await self.reply.outbox.create_message(
                "chat.startStream",
                is_best_effort=True,
                recipient_user_id=self._recipient.id,
                recipient_team_id=self._recipient.team_id,
                chunks=chunks,
            )
        except SlackError as error:
            metrics.stream_failures.inc()
            if isinstance(error, SlackUnavailableError):
                raise
            return None
        if not self.reply.messages:
            metrics.replies.labels("stream").inc()
        self.reply.indicator.set_by_stream("processing")
        self.reply.messages.append(
            message := ReplyMessage(ts, streaming=True, shown=text, tasks=tasks, is_own_stream=True)
        )
        return message

    async def _run_stream(self, message: ReplyMessage) -> bool:
        """Append to `message` until it is full or old, or Slack ends it. Return whether to start another."""
        deadline = time.monotonic() + self._stream_seconds
        # The start call may not have included all the content.
        self._changed.set()
        while True:
            await wait_for_event(self._ended, self._get_append_interval())
            await wait_for_event(self._changed, deadline - time.monotonic())
            if self._is_interrupted:
                return False
            self._changed.clear()
            text, opening_length = self.text, len(self._start_boundary.opening)
            if not self._complete_pieces and opening_length + len(text) - self._start > PIECE_LIMIT:
                await self._split_next_window(text)
            if self._complete_pieces:
                return await self._roll_over(message, text, self._complete_pieces.popleft())
            if time.monotonic() >= deadline:
                return await self._roll_over_at(message, text, len(text))
            try:
                await self._append(message)
            except SlackRefusalError as refusal:
                if refusal.code not in STREAM_ENDED_CODES:
                    raise
                message.streaming = False
                if refusal.code == "stopped_by_user" and await wait_for_event(
                    self._ended, _STOP_GRACE_PERIOD
                ):
                    return False
                shown_length = max(0, len(message.shown or "") - opening_length)
                return await self._roll_over_at(message, text, self._start + shown_length)
            except (SlackUnavailableError, TimeoutError):
                message.shown = None
                return False

    async def _split_next_window(self, text: str) -> None:
        pieces = await process_text(
            split_window, text, PIECE_LIMIT, self._start, self._start_boundary, self._window_length
        )
        self._window_length = pieces[-1].end - self._start
        self._complete_pieces.extend(piece for piece in pieces if piece.end < len(text))

    async def _append(self, message: ReplyMessage) -> None:
        text, chunks, tasks = self._prepare_chunks(message.shown or "", message.tasks)
        if chunks and self._slack.rate_limiter.get_remaining_quota("chat.appendStream") >= 1:
            with contextlib.suppress(SlackRateLimitError):
                async with asyncio.timeout(_APPEND_TIMEOUT):
                    channel = self.reply.outbox.channel
                    await self._slack.call_best_effort(
                        "chat.appendStream", channel=channel, ts=message.ts, chunks=chunks
                    )
                message.shown, message.tasks, chunks = text, tasks, []
        # Unsent chunks and deferred cards are retried after the next interval.
        if chunks or len(tasks) < len(self._tasks):
            self._changed.set()

    def _prepare_chunks(self, shown: str, shown_tasks: Tasks) -> tuple[str, list[Json], Tasks]:
        """Return the stream's next text, the chunks that extend it to that text, and its next tasks."""
        opening, remaining = self._start_boundary.opening, self.text[self._start : self._start + PIECE_LIMIT]
        text = opening + remaining if remaining else ""
        is_end_boundary = False
        if self._complete_pieces:
            text = self._complete_pieces[0].text
        elif len(text) > _COMPLETE_BLOCKS_THRESHOLD:
            boundary = text.rfind("\n\n", 0, PIECE_LIMIT)
            text = text[: max(len(shown), boundary if boundary > 0 else _COMPLETE_BLOCKS_THRESHOLD)]
        else:
            is_end_boundary = self._has_text_ended(text)
        content = StreamContent(text, self._tasks, self._start, opening)
        return text, *build_chunks(content, len(shown), shown_tasks, is_end_boundary=is_end_boundary)

    def _has_text_ended(self, text: str) -> bool:
        """Return whether `text` ends a sentence. Tool events can arrive after text that follows the call."""
        if not text:
            return True
        idle_seconds = time.monotonic() - self._last_delta_at
        if idle_seconds < _SENTENCE_END_DELAY or reduce(advance_fence, text.split("\n"), ""):
            return False
        # A model writes no text while its tool runs, so its last sentence is complete as it is.
        is_tool_running = any(task.status == "in_progress" for task in self._tasks.values())
        return is_sentence_end(text) or (is_tool_running and idle_seconds >= _UNPUNCTUATED_END_DELAY)

    async def _roll_over_at(self, message: ReplyMessage, text: str, end: int) -> bool:
        """Roll over at an offset whose boundary may still change as more text arrives."""
        start, start_boundary = self._start, self._start_boundary
        closing = (await process_text(find_boundary, text, end, start, start_boundary)).closing
        piece_text = start_boundary.opening + text[start:end] + closing if end > start else ""
        if not await self._roll_over(
            message, text, Piece(start, end, start_boundary.opening, closing, piece_text)
        ):
            return False
        while len(self.text) <= end and not self._tasks and not self._is_interrupted:
            self._changed.clear()
            await self._changed.wait()
        self._start_boundary = await process_text(find_boundary, self.text, end, start, start_boundary)
        return True

    async def _roll_over(self, message: ReplyMessage, text: str, piece: Piece) -> bool:
        """Finalize `message` with `piece`. Running calls, and calls without a card, move to the next one."""
        self._release_quota()
        tasks = {card_id: self._tasks[card_id] for card_id in message.tasks}
        if not await self.reply.finalize_message(message, text, piece, ReplyEnding(tasks=tasks)):
            return False
        self._start, self._start_boundary = piece.end, piece.end_boundary or SplitBoundary()
        for card_id, task in tasks.items():
            if task.status != "in_progress":
                del self._tasks[card_id]
        return True

    def _get_append_interval(self) -> float:
        """Streams share one rate limit for appends, so all slow down once half of it is used."""
        rate_limiter = self._slack.rate_limiter
        if rate_limiter.get_remaining_quota("chat.appendStream") > 45 / rate_limiter.replica_count:
            return _MIN_APPEND_INTERVAL
        return max(1, rate_limiter.get_reserved_count("chat.stopStream")) * rate_limiter.replica_count * 0.7
