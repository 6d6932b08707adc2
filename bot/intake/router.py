"""Decides whether a message is for the bot, and stores what follows from it."""

import re
import time

from bot.command_parser import extract_command, is_bare_stop, parse_command
from bot.intake.limits import check_limits
from bot.intake.triggers import admit_alert
from bot.policy.schema import Trigger
from bot.prompts.confirmation import MAX_UNCONFIRMED_AGE
from bot.runtime.admin_notices import notify_admins
from bot.runtime.ephemeral import build_reply_target
from bot.runtime.installation import Installation
from bot.runtime.message_events import DeliveryInfo, MessageEvent
from bot.runtime.timing import CLOCK_MARGIN
from bot.views import notices
from storage.locked_thread import UNFINISHED_MESSAGE_STATES, LockedThread
from storage.records import Message, Request, Thread
from storage.states import LeaseState, MessageOrigin, MessageState, OutcomeKind, SessionState
from storage.transaction import Transaction

_MAX_PENDING_CONTEXT = 100
# The answer to "Who?" does not address anyone.
_ONLY_MENTIONS = re.compile(r"(?:<@[^<>]+>|[\s,.]|and)+")


class MessageRouter:
    """One transaction about one event. `refusal` is set if the channel is not allowed."""

    def __init__(
        self,
        installation: Installation,
        tx: Transaction,
        event: MessageEvent,
        delivery: DeliveryInfo,
        refusal: str | None,
    ) -> None:
        # What to wake after the commit.
        self.thread_to_wake: LockedThread | None = None
        self.request_ids: list[str] = []
        self._installation = installation
        self._tx = tx
        self._event = event
        self._delivery = delivery
        self._refusal = refusal
        self._locked = tx.threads.lock(event.thread_key)

    def route_event(self) -> None:
        event, locked = self._event, self._locked
        if locked and event.ts <= locked.thread.cutoff_ts:
            if event.kind == "new" and event.is_addressed:
                self._record_outcome(OutcomeKind.DROPPED, "session_deleted")
            return
        if not event.is_addressed and not (locked and locked.thread.participant_ids):
            self._record_early_reply()
            return
        stored = self._tx.messages.get(event.thread_key, event.ts)
        if event.kind == "deletion":
            self._route_deletion(stored)
        elif event.kind == "edit":
            self._route_edit(stored)
        elif not stored:
            self._route_new_message()

    def route_alert(self, trigger: Trigger, report_interval: float) -> bool:
        """Return False if the message is already known, and so is to be routed as any other."""
        event, locked, tx = self._event, self._locked, self._tx
        if tx.messages.get(event.thread_key, event.ts) or (
            locked and (locked.thread.participant_ids or locked.thread.cutoff_ts or locked.session_id)
        ):
            return False
        app_id = event.payload.get("bot_id") or trigger.app
        origin = MessageOrigin.REPLAY if self._delivery.is_replay else MessageOrigin.LIVE
        message = event.build_record(author_id=app_id, is_addressed=True, is_automated=False, origin=origin)
        refusal = self._refusal or (
            "old_alert" if time.time() - float(event.ts) > MAX_UNCONFIRMED_AGE else None
        )
        if self._refusal:
            notify_admins(
                tx, f"trigger refused {event.channel_id}", notices.describe_refused_trigger(event.channel_id)
            )
        if refusal or not admit_alert(tx, trigger, report_interval):
            tx.messages.add_deduplication_record(message.model_copy(update={"is_addressed": False}))
            tx.outcomes.record(message, OutcomeKind.REFUSED, refusal or "trigger_limit")
            return True
        locked = self.thread_to_wake = locked or self._add_thread()
        self._join_thread(locked)
        locked.update_thread(
            participant_ids=[app_id],
            owner_id=trigger.owner,
            agent_key=tx.channels.get_agent(event.channel_id),
        )
        locked.add_message(
            message.model_copy(update={"trigger": trigger.model_dump(include={"prompt", "owner", "agent"})})
        )
        return True

    def _record_early_reply(self) -> None:
        """A reply can overtake the mention that adds the bot, which must then know to fetch it."""
        event = self._event
        if event.kind == "new" and event.author_id and event.is_recent and not self._refusal:
            locked = self._locked or self._add_thread()
            locked.update_thread(
                pending_context_ts=[max([event.ts, *locked.thread.pending_context_ts])],
                last_active_at=time.time(),
            )

    def _add_thread(self) -> LockedThread:
        event = self._event
        is_first_delivery = event.kind == "new" and not self._delivery.is_replay
        # No earlier process can have worked in a thread that is this new.
        is_new = event.is_root and (
            is_first_delivery or float(event.ts) > self._installation.started_at + CLOCK_MARGIN
        )
        verified_at = time.time() if is_new else None
        return self._tx.threads.add(
            Thread(
                thread_key=event.thread_key,
                channel_id=event.channel_id,
                root_ts=event.root_ts,
                team_id=self._delivery.team_id,
                is_dm=event.is_dm,
                verified_at=verified_at,
            )
        )

    def _route_new_message(self) -> None:
        event, locked, delivery = self._event, self._locked, self._delivery
        command = extract_command(self._installation.identity, event.text) if event.author_id else None
        command = "stop" if self._is_bare_stop() else command
        if self._refusal:
            if event.is_addressed:
                self._refuse_message(self._refusal)
            else:
                self._record_outcome(OutcomeKind.REFUSED, self._refusal)
        elif (
            locked
            and locked.thread.participant_ids
            and delivery.is_reread
            and self._may_have_been_ignored(locked)
        ):
            self._record_outcome(OutcomeKind.IGNORED, "overtaken")
            self._record_context(locked)
        elif command is not None:
            self._route_command(*parse_command(command))
        elif not locked or not (reason := self._find_reason_to_ignore(locked)):
            self._queue_message()
        else:
            self._record_outcome(OutcomeKind.IGNORED, reason)
            self._record_context(locked)
            if locked.expected_respondent_id == event.author_id and not delivery.is_reread:
                self._add_request(
                    "refuse",
                    event.author_id,
                    "muted_answer" if locked.thread.is_muted else "addressed_answer",
                )

    def _route_command(self, operation: str, arguments: str) -> None:
        event = self._event
        if self._delivery.is_replay and self._is_command_outdated(operation):
            self._refuse_message("overtaken")
        else:
            target = event.thread_key if self._locked or not event.is_root else ""
            self._add_request(operation, target, arguments, user_id=event.author_id)
            self._finish_message(OutcomeKind.HANDLED, "command")

    def _is_bare_stop(self) -> bool:
        event, locked = self._event, self._locked
        is_participant = locked and event.author_id in locked.thread.participant_ids
        if not (event.is_addressed or is_participant) or not is_bare_stop(
            self._installation.identity, event.text
        ):
            return False
        if not locked:
            # In a DM it is natural to type it below the question. The command then asks for the thread.
            return event.is_dm and self._tx.messages.has_unfinished(event.author_id)
        return bool(locked.state is not SessionState.IDLE or locked.messages)

    def _find_reason_to_ignore(self, locked: LockedThread) -> str | None:
        """Return None if the message is for the bot."""
        event, thread = self._event, locked.thread
        if not event.author_id:
            return "app"
        if thread.is_muted and not event.is_mention:
            return "muted"
        is_respondent = locked.expected_respondent_id == event.author_id
        if event.is_addressed or (is_respondent and _ONLY_MENTIONS.fullmatch(event.text)):
            return None
        if event.text.lstrip().startswith(("<@", "<!")):
            return "addressed_to_other"
        if not is_respondent and not {event.author_id}.issuperset(thread.user_ids):
            return "second_participant"
        return "overtaken" if event.ts in thread.pending_context_ts else None

    def _may_have_been_ignored(self, locked: LockedThread) -> bool:
        """A later event, such as a mention, may be the only reason why it now seems to be for the bot."""
        event, thread = self._event, locked.thread
        if event.is_mention:
            return False
        if event.is_dm:
            later_ts = {self._tx.key_values.get(_build_unmute_name(locked)) or ""}
        else:
            later_ts = self._tx.messages.list_timestamps(locked.key, is_addressed=True)
            later_ts.add(thread.last_prompt_ts if len(thread.user_ids) > 1 else "")
        return event.ts in thread.pending_context_ts or event.ts < max(later_ts)

    def _is_command_outdated(self, operation: str) -> bool:
        """Return whether a late command could stop or undo what was requested after it."""
        event, locked = self._event, self._locked
        if operation == "use" and self._tx.requests.has_later(operation, event.ts):
            return True
        later_ts = [
            locked.thread.last_command_ts if locked and operation in ("stop", "budget", "mute") else ""
        ]
        if self._delivery.is_reread:
            later_ts += [*self._tx.messages.list_timestamps(event.thread_key), self._delivery.last_post_ts]
        return event.ts < max(later_ts) or float(event.ts) < time.time() - MAX_UNCONFIRMED_AGE

    def _queue_message(self) -> None:
        event = self._event
        if reason := check_limits(self._tx, event, self._locked):
            self._refuse_message(reason)
            return
        locked = self.thread_to_wake = self._locked or self._add_thread()
        thread = locked.thread
        if not thread.participant_ids:
            self._join_thread(locked)
        if (
            not (locked.session_id or thread.has_alert_root)
            and locked.schedule.lease_state is LeaseState.RELEASED
        ):
            locked.update_thread(agent_key=self._tx.channels.get_agent(event.channel_id))
        if thread.is_muted and thread.is_dm:
            self._tx.key_values.swap_value(_build_unmute_name(locked), event.ts)
        # A pause may have just ended in the Console, and a restored database may lack the last turns.
        started_at = self._installation.started_at
        may_be_restored = (
            locked.session_id
            and thread.last_active_at < started_at
            and not locked.is_verified_since(started_at)
        )
        if locked.is_paused or may_be_restored:
            locked.update_schedule(needs_reconciliation=True)
        self._add_participant(locked)
        locked.update_thread(
            owner_id=thread.owner_id or event.author_id, is_muted=False, last_active_at=time.time()
        )
        origin = MessageOrigin.REPLAY if self._delivery.is_replay else MessageOrigin.LIVE
        message = event.build_record(origin=origin, has_receipt=self._request_receipt(locked))
        if locked.messages or locked.state is not SessionState.IDLE:
            self._tx.outcomes.record(message, OutcomeKind.WAITING, locked.state)
        locked.add_message(message)

    def _request_receipt(self, locked: LockedThread) -> bool:
        """Request a reaction on a message that has to wait. Return whether it gets one."""
        event = self._event
        is_respondent, must_wait = (
            locked.expected_respondent_id == event.author_id,
            locked.messages or locked.state is not SessionState.IDLE,
        )
        # A backfilled message may prove to be answered already.
        if (
            not must_wait
            or (is_respondent and not event.payload.get("files"))
            or self._delivery.is_reread
            or event.is_automated
        ):
            return False
        notice = ""
        if is_respondent:
            notice = notices.ANSWER_HAS_FILE
        elif locked.is_paused and all(each.author_id != event.author_id for each in locked.queued_messages):
            notice = (
                notices.BLOCKED_BY_ACTION
                if locked.state is SessionState.REQUIRES_ACTION
                else notices.BLOCKED_BY_BUDGET
            )
        self._add_request("add_receipt", event.thread_key, notice)
        return True

    def _join_thread(self, locked: LockedThread) -> None:
        event = self._event
        if any(ts > event.ts for ts in locked.thread.pending_context_ts):
            self._add_request("catch_up", event.thread_key, event.ts)
        locked.update_thread(pending_context_ts=[] if event.is_root else [event.root_ts])

    def _record_context(self, locked: LockedThread) -> None:
        """Store only the timestamp. The next turn reads the text from Slack."""
        # Reading the thread shows whether an automated message is a user's.
        if self._event.kind == "new" and not self._event.is_automated:
            self._add_participant(locked)
        pending_ts = sorted({*locked.thread.pending_context_ts, self._event.ts})
        # The read starts at the oldest entry, so the middle of a long list adds nothing.
        del pending_ts[_MAX_PENDING_CONTEXT // 2 : -_MAX_PENDING_CONTEXT // 2]
        locked.update_thread(pending_context_ts=pending_ts)

    def _route_edit(self, stored: Message | None) -> None:
        event, locked = self._event, self._locked
        if locked and stored and stored.state in UNFINISHED_MESSAGE_STATES:
            if event.revision > stored.revision:
                self._edit_unfinished_message(locked, stored)
        elif (
            not stored
            and event.is_addressed
            and (event.is_recent or (event.is_mention and not event.was_mention))
        ):
            self._route_new_message()
        elif locked and locked.thread.participant_ids and not (stored and stored.revision == event.revision):
            self._record_context(locked)

    def _edit_unfinished_message(self, locked: LockedThread, stored: Message) -> None:
        self.thread_to_wake = locked
        if self._is_mention_withdrawn(locked, stored):
            locked.convert_to_context(stored, "mention_removed")
            if not locked.thread.last_prompt_ts and not locked.messages:
                # Only that mention had added the bot to the thread.
                locked.update_thread(participant_ids=[])
            return
        # An edit does not say what the author was viewing.
        viewed = {name: value for name, value in stored.payload.items() if name == "app_context"}
        locked.update_message(stored, payload=viewed | self._event.payload, revision=self._event.revision)
        if stored.state is MessageState.IN_FLIGHT:
            self._record_context(locked)

    def _is_mention_withdrawn(self, locked: LockedThread, stored: Message) -> bool:
        if (
            stored.state is not MessageState.QUEUED
            or not stored.is_addressed
            or self._event.is_addressed
            or stored.trigger
        ):
            return False
        had_joined = any(
            ts < stored.ts for ts in self._tx.messages.list_timestamps(locked.key, is_addressed=True)
        )
        return not (had_joined or locked.thread.last_prompt_ts) or bool(self._find_reason_to_ignore(locked))

    def _route_deletion(self, stored: Message | None) -> None:
        event, locked = self._event, self._locked
        if not stored and event.is_addressed and event.is_recent:
            self._finish_message(OutcomeKind.DROPPED, "message_deleted")
        if not stored or not locked:
            return
        self.thread_to_wake = locked
        if stored.state is not MessageState.DONE:
            locked.finish_messages([stored], OutcomeKind.DROPPED, "message_deleted")
        if was_in_flight := stored.state is MessageState.IN_FLIGHT:
            self._record_context(locked)
        # Its turn may be paused, or continuing after a pause.
        is_last_prompt = stored.state is MessageState.DONE and locked.thread.last_prompt_ts == event.ts
        # A turn that has other messages too continues, or those would be lost.
        is_whole_turn = was_in_flight and not locked.in_flight_messages
        if (is_last_prompt or is_whole_turn) and locked.request_stop():
            self._add_request("interrupt", event.thread_key)

    def _refuse_message(self, reason: str) -> None:
        self._add_request("refuse", self._event.author_id, reason)
        self._finish_message(OutcomeKind.REFUSED, reason)

    def _finish_message(self, kind: OutcomeKind, reason: str) -> None:
        message = self._event.build_record()
        self._tx.messages.add_deduplication_record(message)
        self._tx.outcomes.record(message, kind, reason)

    def _record_outcome(self, kind: OutcomeKind, reason: str) -> None:
        """For a message that leaves no deduplication record, and so can be routed again."""
        self._tx.outcomes.record_first(self._event.build_record(), kind, reason)

    def _add_request(self, operation: str, target: str, text: str = "", user_id: str | None = None) -> None:
        event = self._event
        request_id, reply_target = (
            f"{operation} {event.thread_key} {event.ts}",
            build_reply_target(event.channel_id, event.root_ts, event.ts),
        )
        self._tx.requests.add(
            Request(
                id=request_id,
                operation=operation,
                user_id=user_id,
                ts=event.ts,
                target=target,
                text=text,
                reply_target=reply_target.model_dump() | {"team_id": self._delivery.team_id},
            )
        )
        self.request_ids.append(request_id)

    def _add_participant(self, locked: LockedThread) -> None:
        author_id, participant_ids = self._event.author_id, locked.thread.participant_ids
        if author_id and author_id not in participant_ids:
            locked.update_thread(participant_ids=[*participant_ids, author_id])


def _build_unmute_name(locked: LockedThread) -> str:
    """In a DM every stored message counts as addressed, so the one that ended a mute is stored separately."""
    return f"unmuted {locked.key}"
