"""Keeps the cards in Slack consistent with the session's pending actions."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from bot.actions import resolution
from bot.actions.approval_policy import apply_policy, decide_automatically
from bot.actions.grants import GRANT_RULE, is_tool_granted
from bot.actions.notifications import ApproverNotifier, queue_notifications
from bot.actions.resolution import APPROVAL, CLIENT_TOOL, QUESTION, TYPED_ANSWER_PREFIX
from bot.backends.references import encode_references
from bot.console.client import ConsoleClient
from bot.console.models import PendingAction, Session
from bot.policy.quorum import Quorum
from bot.runtime.errors import has_timed_out
from bot.runtime.installation import Installation
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.runtime.policy_store import PolicyStore
from bot.runtime.timing import CLOCK_MARGIN, Timing
from bot.settings import Settings
from bot.slack.client import SlackUnavailableError
from bot.slack.outbox import Outbox, build_metadata, get_payload
from bot.views import approvals, notices, questions
from bot.views.blocks import Json, Panel
from storage.locked_thread import LockedThread
from storage.records import Action
from storage.states import ActionState, CardState
from storage.transaction import Transaction

log = structlog.get_logger()

_CLIENT_TOOL_RESULT = {"error": "This conversation is in Slack, where client tools cannot run."}
_OUTCOME_BY_ERROR_CODE = {"action_expired": "expired", "action_cancelled": "cancelled"}


def list_outdated_cards(lease: ThreadLease) -> list[Action]:
    """Return the actions whose cards must be posted, redrawn or closed."""
    return [
        action
        for action in lease.actions
        if (
            action.card_state is CardState.NOT_POSTED
            or action.state is ActionState.RESOLVED
            or _needs_redraw(action)
        )
        and action.id not in lease.deferred_action_ids
    ]


@dataclass(frozen=True)
class ActionCards:
    settings: Settings
    timing: Timing
    installation: Installation
    console: ConsoleClient
    policies: PolicyStore
    notifier: ApproverNotifier

    async def open_pending_actions(self, lease: ThreadLease, output: ThreadOutput, session: Session) -> None:
        pending = session.pending_actions

        def add_actions(_: Transaction, locked: LockedThread) -> None:
            for details in pending:
                self._add_action(locked, details)
            accepts_text = len(pending) == 1 and questions.accepts_typed_answer(pending[0])
            locked.update_session(
                expected_respondent_id=locked.session.requester_id if accepts_text else None
            )

        if pending and not lease.is_being_deleted:
            await lease.commit(add_actions)
            await self.update_cards(lease, output)
        else:
            lease.update_session(expected_respondent_id=None)

    async def resolve_missing_actions(
        self, lease: ThreadLease, output: ThreadOutput, session: Session
    ) -> None:
        """The Console refuses an action from `expires_at` on, although it lists it a little longer."""
        pending = {details.id: details for details in session.pending_actions}
        unresolved = lease.list_actions(*resolution.UNRESOLVED_STATES)
        await self.resolve_from_log(lease, output, [each for each in unresolved if each.id not in pending])
        for action in unresolved:
            expires_at = pending[action.id].expires_at if action.id in pending else None
            if expires_at and expires_at.timestamp() <= time.time() and action.state is ActionState.OPEN:
                await self.resolve_from_log(lease, output, [action], "action_expired")

    async def resolve_run_actions(self, lease: ThreadLease, output: ThreadOutput) -> None:
        """Record the calls that ran without the bot knowing, before a deletion erases the evidence."""
        if not (unresolved := lease.list_actions(*resolution.UNRESOLVED_STATES)):
            return
        events = await self._fetch_resolution_events(lease)
        run_actions = [
            action
            for action in unresolved
            if (events.get(action.id) or (action.resolution if lease.is_recovering else {})).get("decision")
            == "allow"
        ]
        await self.resolve_from_log(lease, output, run_actions)

    async def resolve_from_log(
        self, lease: ThreadLease, output: ThreadOutput, actions: Sequence[Action], error_code: str = ""
    ) -> None:
        """Record the outcome of `actions`, which are no longer pending, from `error_code` or the log."""
        if not actions:
            return
        known_outcome = _OUTCOME_BY_ERROR_CODE.get(error_code)
        last_events = {} if known_outcome else await self._fetch_resolution_events(lease)

        def record_outcomes(tx: Transaction, locked: LockedThread) -> None:
            for action in filter(None, (locked.get_action(each.id) for each in actions)):
                event = last_events.get(action.id)
                outcome, is_own = resolution.infer_outcome(action, event, may_have_sent=lease.is_recovering)
                if known_outcome or (not event and locked.is_stop_requested and not is_own):
                    outcome, is_own = known_outcome or "cancelled", False
                resolution.mark_action_resolved(tx, locked, action.id, outcome, is_own_decision=is_own)

        await lease.commit(record_outcomes)
        await self.update_cards(lease, output)

    async def update_cards(self, lease: ThreadLease, output: ThreadOutput) -> None:
        while action := next(iter(list_outdated_cards(lease)), None):
            is_unposted = action.card_state is CardState.NOT_POSTED
            update_card = self._draw_card if is_unposted or _needs_redraw(action) else self._close_card
            try:
                await update_card(lease, output, action)
            except SlackUnavailableError as error:
                if is_unposted and action.state is not ActionState.RESOLVED and not lease.is_stop_requested:
                    raise
                # Nobody waits for this card, so the thread's answers must not wait for it either.
                log.warning("delayed", error=error)
                if has_timed_out(self.timing, error, time.time() - (action.decided_at or time.time())):
                    await self._skip_card(lease, action)
                else:
                    lease.deferred_action_ids.add(action.id)

    async def abandon_card(self, lease: ThreadLease, _notice: str) -> None:
        for action in list_outdated_cards(lease)[:1]:
            if action.state is not ActionState.RESOLVED and not action.card_ts:
                lease.queue_notice(f"unshown:{action.id}", notices.CARD_REFUSED, action.requester_id)
            await self._skip_card(lease, action)

    async def _fetch_resolution_events(self, lease: ThreadLease) -> dict[object, Json]:
        """Return the data of each action's last `action.resolved` event, by action id."""
        events = await self.console.list_events(lease.session.session_id, 0, ["action.resolved"])
        return {event.data.get("action_id"): event.data for event in events}

    async def _skip_card(self, lease: ThreadLease, action: Action) -> None:
        if action.state is ActionState.RESOLVED:
            await self._close_action(lease, action)
        else:
            card_state = CardState.POSTED if action.card_ts else CardState.UNAVAILABLE
            await lease.commit(
                lambda _, locked: locked.update_action(
                    action.id, card_state=card_state, is_card_outdated=False
                )
            )

    def _add_action(self, locked: LockedThread, details: PendingAction) -> None:
        """The Console reopens an action whose continuation could not start, and then it needs a new card."""
        action = locked.get_action(details.id)
        is_new = not action or (action.state is ActionState.CLOSED and action.outcome != "expired")
        if is_new:
            action = _build_action(locked, details)
            locked.add_action(action)
        if not action or details.kind != APPROVAL or action.state is not ActionState.OPEN:
            return
        action = apply_policy(self.policies.current, locked, action)
        is_granted = is_tool_granted(self.settings, locked, details.tool_name) and not details.is_too_deep
        if is_new and is_granted and not action.rule:
            action = decide_automatically(locked, action, {"decision": "allow"}, GRANT_RULE)
        if is_new and action.state is ActionState.DECIDED:
            locked.update_action(action.id, card_state=CardState.UNAVAILABLE)

    async def _draw_card(self, lease: ThreadLease, output: ThreadOutput, action: Action) -> None:
        """Post or redraw the card and its copies."""
        card_ts, is_approval = action.card_ts, action.details["kind"] == APPROVAL
        if action.card_state is CardState.NOT_POSTED and (
            existing := await output.outbox.find_post(action.id)
        ):
            # After a lost database, only the card records the requester for certain.
            action = action.model_copy(update={"requester_id": get_payload(existing).get("user") or None})
            card_ts = existing["ts"]
        content = (await self._build_open_card(action)).message
        if card_ts and (action.quorum or action.is_card_outdated):
            await output.outbox.update_message(card_ts, content)
        elif not card_ts and action.card_state is CardState.NOT_POSTED:
            card_ts = await output.outbox.post_new(action.id, content, **_build_references(lease, action))
            if not card_ts:
                await output.post_notice(f"unshown:{action.id}", notices.CARD_REFUSED)
        copies = await self._draw_copies(lease, output, action) if is_approval else {}
        if is_approval and action.state is ActionState.OPEN:
            await self.notifier.report_missing_approvers(lease, output, action, copies)

        def record_card(tx: Transaction, locked: LockedThread) -> None:
            stored = locked.get_action(action.id)
            stored = locked.update_action(
                action.id,
                card_state=CardState.POSTED if card_ts else CardState.UNAVAILABLE,
                card_ts=card_ts,
                copies=copies,
                requester_id=action.requester_id,
                # Another approval may have arrived meanwhile.
                is_card_outdated=bool(stored and stored.quorum != action.quorum),
            )
            queue_notifications(tx, stored)

        self._queue_home_refreshes(lease, action)
        await lease.commit(record_card)

    async def _draw_copies(self, lease: ThreadLease, output: ThreadOutput, action: Action) -> dict[str, str]:
        copies, requirements = self.installation.resolve_copies(action), Quorum(**action.quorum).requirements
        channel_ids = {
            self.settings.bot_approvals_channel,
            *(each.channel_id for each in requirements),
            *copies,
        }
        for channel_id in sorted(filter(None, channel_ids - {lease.thread.channel_id})):
            content = (await self._build_open_card(action, output.build_permalink())).message
            outbox = self._create_copy_outbox(lease, action, channel_id)
            if channel_id in copies:
                await outbox.update_message(copies[channel_id], content)
            elif copy_ts := await outbox.post_once(action.id, content):
                copies[channel_id] = copy_ts
        return copies

    async def _close_card(self, lease: ThreadLease, output: ThreadOutput, action: Action) -> None:
        if action.card_ts:
            decision = {"outcome": action.outcome, "decided_by": action.decided_by or ""}
            if action.request_id and action.request_id.startswith(TYPED_ANSWER_PREFIX):
                decision["messages"] = encode_references(
                    [lease.thread.last_prompt_ts, action.request_id.split()[-1]]
                )
            metadata = build_metadata(action.id, **_build_references(lease, action) | decision)
            await output.outbox.update_message(action.card_ts, _build_resolved_card(action).message, metadata)
        elif action.outcome in ("allowed", "blocked"):
            await output.post_notice(f"{action.outcome}:{action.id}", approvals.build_automatic_line(action))
        for channel_id, copy_ts in self.installation.resolve_copies(action).items():
            copy = _build_resolved_card(action, output.build_permalink())
            await self._create_copy_outbox(lease, action, channel_id).update_message(copy_ts, copy.message)
        await self._close_action(lease, action)

    async def _close_action(self, lease: ThreadLease, action: Action) -> None:
        self._queue_home_refreshes(lease, action)
        await lease.commit(lambda tx, locked: resolution.close_action(tx, locked, action))

    def _queue_home_refreshes(self, lease: ThreadLease, action: Action) -> None:
        has_other_approvers = (
            action.quorum or self.settings.bot_approvers or not self.settings.bot_self_approval
        )
        lease.queue_home_refreshes(None if has_other_approvers else [action.requester_id])

    async def _build_open_card(self, action: Action, thread_link: str | None = None) -> Panel:
        settings, kind = self.settings, action.details["kind"]
        if kind == APPROVAL:
            approvers = await self.notifier.describe_progress(action) or approvals.describe_approvers(
                bool(settings.bot_approvers), settings.bot_self_approval
            )
            return approvals.build_card(action, approvers, thread_link)
        if kind == QUESTION:
            return questions.build_card(action)
        return approvals.build_unknown_card(PendingAction.model_validate(action.details))

    def _create_copy_outbox(self, lease: ThreadLease, action: Action, channel_id: str) -> Outbox:
        return Outbox(
            self.installation.get_client(lease.thread),
            self.installation.identity,
            channel_id,
            None,
            is_recovering=lease.is_recovering,
            check_lease=lease.check_epoch,
            since=action.created_at - CLOCK_MARGIN,
        )


def _needs_redraw(action: Action) -> bool:
    return action.is_card_outdated and action.state is ActionState.OPEN


def _build_action(locked: LockedThread, details: PendingAction) -> Action:
    fields: Json = {"requester_id": locked.session.requester_id, "details": details.dump_fields()}
    if details.kind == CLIENT_TOOL:
        fields |= {
            "state": ActionState.DECIDED,
            "resolution": _CLIENT_TOOL_RESULT,
            "card_state": CardState.UNAVAILABLE,
        }
    return Action(id=details.id, thread_key=locked.key, **fields)


def _build_references(lease: ThreadLease, action: Action) -> Json:
    # The card can be the only post of its turn.
    messages = encode_references(filter(None, [lease.thread.last_prompt_ts]))
    return {"user": action.requester_id or "", "session": lease.session_id or "", "messages": messages}


def _build_resolved_card(action: Action, thread_link: str | None = None) -> Panel:
    if action.details["kind"] == APPROVAL:
        return approvals.build_resolved_card(action, thread_link)
    if action.details["kind"] == QUESTION:
        return questions.build_resolved_card(action)
    return Panel(approvals.describe_outcome(action))
