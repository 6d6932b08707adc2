"""Starts a thread for an app's alert, within its trigger's hourly limit."""

import hashlib
import time
from dataclasses import dataclass

from pydantic import BaseModel

from bot.policy.evaluation import list_triggers, select_trigger
from bot.policy.schema import Policy, Trigger
from bot.runtime.errors import RetryLaterError
from bot.runtime.installation import Installation
from bot.runtime.message_events import MessageEvent
from bot.slack.incoming import read_message
from bot.slack.outbox import Outbox
from bot.views import notices
from bot.views.blocks import Panel
from storage.database import Database
from storage.records import Request
from storage.transaction import Transaction

REPORT_OPERATION = "report_skipped_alerts"
_HOUR = 3600
# An edit can overtake its alert, and some apps post a placeholder first.
_MAX_EDIT_DELAY = 600


class _TriggerState(BaseModel):
    """The alerts that started a turn in the last hour, and the line that counts the others."""

    start_times: list[float] = []
    skipped_count: int = 0
    skipped_since: float = 0
    report_ts: str | None = None  # Empty if Slack refused the line.


def find_trigger(policy: Policy, event: MessageEvent) -> Trigger | None:
    is_new = event.kind == "new" or (event.kind == "edit" and time.time() - float(event.ts) < _MAX_EDIT_DELAY)
    if not (policy.triggers and is_new and event.is_root):
        return None
    triggers = list_triggers(policy, event.channel_id, event.app_ids)
    return select_trigger(triggers, read_message(event.payload, {}).text) if triggers else None


def admit_alert(tx: Transaction, trigger: Trigger, report_interval: float) -> bool:
    """Return whether the alert may start a turn. Otherwise count it."""
    name, now = _build_state_name(trigger), time.time()
    state = _lock_state(tx, name)
    state.start_times = [each for each in state.start_times if each > now - _HOUR]
    if is_admitted := len(state.start_times) < trigger.max_per_hour:
        state.start_times.append(now)
    else:
        if is_first := state.skipped_since < now - _HOUR:
            state.skipped_count, state.skipped_since, state.report_ts = 0, now, None
        state.skipped_count += 1
        # The alerts of one interval share an edit.
        due_at = now if is_first else (now // report_interval + 1) * report_interval
        form = {"channel_id": trigger.channel, "max_per_hour": trigger.max_per_hour, "is_first": is_first}
        request = Request(
            id=f"{REPORT_OPERATION} {name} {due_at}", operation=REPORT_OPERATION, target=name, form=form
        )
        tx.requests.add(request, due_at)
    tx.key_values.swap_value(name, state.model_dump_json())
    return is_admitted


@dataclass(frozen=True)
class SkipReporter:
    db: Database
    installation: Installation

    async def report_skipped_alerts(self, request: Request) -> None:
        """Post or edit the channel's one line about the alerts that were skipped in this hour."""
        installation, name = self.installation, request.target
        state = await self.db.run(lambda tx: _lock_state(tx, name))
        line = Panel(
            notices.describe_skipped_alerts(state.skipped_count, request.form["max_per_hour"])
        ).message
        outbox = Outbox(
            installation.slack,
            installation.identity,
            request.form["channel_id"],
            None,
            is_recovering=request.attempt_count > 1,
            check_lease=_skip_lease_check,
            since=state.skipped_since - 60,
        )
        if state.report_ts:
            await outbox.update_message(state.report_ts, line)
        elif state.report_ts is None:
            if not request.form["is_first"]:
                raise RetryLaterError("The line has not been posted yet.")
            report_ts = await outbox.post_once(f"skipped:{name}:{state.skipped_since}", line) or ""

            def store_report(tx: Transaction) -> None:
                stored = _lock_state(tx, name).model_copy(update={"report_ts": report_ts})
                tx.key_values.swap_value(name, stored.model_dump_json())

            await self.db.run(store_report)


async def _skip_lease_check() -> None:
    """The scheduler runs one attempt of a request at a time."""


def _lock_state(tx: Transaction, name: str) -> _TriggerState:
    return _TriggerState.model_validate_json(tx.key_values.lock(name) or "{}")


def _build_state_name(trigger: Trigger) -> str:
    """Changing a trigger's prompt, owner or limit keeps its count."""
    condition = trigger.when.source if trigger.when else ""
    return f"trigger {trigger.channel} {trigger.app} {hashlib.sha256(condition.encode()).hexdigest()[:8]}"
