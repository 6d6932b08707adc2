"""Runs a thread's next step until there is none. Recovery is this same loop, run again."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleError, SessionNotFoundError
from bot.deletion.session_deletion import SessionDeleter
from bot.fairness import current_user_id
from bot.runtime.dispatcher import JobDispatcher
from bot.runtime.errors import (
    LeaseLostError,
    RetryLaterError,
    classify_error,
    describe_delay,
    describe_error,
    is_transient_error,
)
from bot.runtime.installation import Installation
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.runtime.timing import Timing
from bot.slack.client import SlackError
from bot.worker.retry import MAX_RETRIES_AFTER_STOP, RetryPlan, plan_retry
from bot.worker.step_handlers import StepHandler
from bot.worker.steps import Step, select_step
from bot.worker.turn_slots import TurnSlots
from bot.worker.waiters import Waiters
from storage.database import Database
from storage.errors import StorageUnavailableError
from storage.locked_thread import LockedThread
from storage.states import ActionState, OutcomeKind
from storage.transaction import Transaction

log = structlog.get_logger()


@dataclass(frozen=True)
class Worker:
    timing: Timing
    db: Database
    installation: Installation
    console: ConsoleClient
    dispatcher: JobDispatcher
    deleter: SessionDeleter
    handlers: Mapping[Step, StepHandler]
    waiters: Waiters
    slots: TurnSlots

    async def process_thread(self, key: str) -> None:
        if not (lease := await self._acquire_lease(key)):
            return
        output = ThreadOutput(self.installation, lease)
        self.dispatcher.running_keys.add(key)
        with lease.bind_log_context():
            try:
                while not await self._advance_thread(lease, output):
                    pass
                await self._release_slot(key)
                # The lease's release has deleted the reservation.
                if lease.schedule.retry_at is None:
                    await self.waiters.offer_reservation(lease.payer_id)
            except LeaseLostError:
                log.info("lease_lost")
            finally:
                output.indicator.cancel_updates()
                self.slots.release_slot(key)
                self.dispatcher.running_keys.discard(key)

    async def _acquire_lease(self, key: str) -> ThreadLease | None:
        grant = await self.dispatcher.acquire_lease(key)
        return grant and ThreadLease(self.db, self.timing, grant, self.installation.started_at)

    async def _advance_thread(self, lease: ThreadLease, output: ThreadOutput) -> bool:
        """Run at most one step. Return whether the lease was released."""
        step = _select_due_step(lease)
        if step and self.dispatcher.is_stopping and not lease.turn:
            # A retry that is due now passes the remaining work to the next process.
            lease.update_schedule(retry_at=time.time())
            step = None
        try:
            if not step:
                await output.set_final_status()
                return await lease.release()
            had_turn, is_released = lease.turn is not None, False
            await self._run_step(step, lease, output)
            if output.indicator.is_idle:
                is_released = await lease.flush_and_release_if_idle()
            else:
                await lease.flush()
        except (LeaseLostError, StorageUnavailableError):
            raise
        except Exception as error:
            await self._handle_failure(step, lease, output, error)
            return True
        if had_turn and not lease.turn:
            await self.waiters.offer_run_slot()
        if not lease.turn:
            await self._release_slot(lease.key)
        return is_released

    async def _release_slot(self, key: str) -> None:
        if next_key := self.slots.release_slot(key):
            await self.waiters.wake_thread(next_key)

    async def _run_step(self, step: Step, lease: ThreadLease, output: ThreadOutput) -> None:
        user_id = lease.messages[0].payer_id if lease.messages else lease.payer_id
        current_user_id.set(user_id)
        if lease.schedule.retry_at is None:
            self.waiters.discard_thread(lease.key)
        try:
            if step is Step.BUILD_TURN:
                self.slots.acquire_slot(lease.key, user_id)
            await self.handlers[step].run(lease, output)
        except RetryLaterError as error:
            plan = self._record_failure(lease, error)
            lease.update_schedule(retry_at=time.time() + plan.delay)
            self.waiters.add_thread(lease.key, user_id, error.notice)
            if plan.should_report_delay:
                await _report_delay(lease, output, error.notice)
        except SessionNotFoundError:
            if lease.is_verified or lease.is_being_deleted:
                await self.deleter.handle_lost_session(lease, output)
            else:
                # The thread may have continued in another session, under a database that was lost.
                lease.needs_verification = True

    async def _handle_failure(
        self, step: Step | None, lease: ThreadLease, output: ThreadOutput, error: Exception
    ) -> None:
        """Release the lease for recovery, so that the next attempt checks before it repeats any call."""
        if is_transient_error(error):
            log.warning("delayed", error=error)
        else:
            log.error("step_failed", exc_info=error)
        await _commit_progress(lease)
        plan, needs_recovery = self._record_failure(lease, error), True
        due_at = time.time() + plan.delay
        retry_at = due_at if plan.is_delay_mandatory else None
        # A step can finish a turn, or start one, before it fails.
        if (
            step
            and _select_due_step(lease) is step
            and (plan.should_abandon or await self._cancel_stopped_work(lease, error))
        ):
            log.warning("step_abandoned", error=error)
            await self.handlers[step].abandon(lease, describe_error(error))
            lease.reset_failures()
            await lease.flush()
            # Recovery starts with a reconciliation, so it would repeat an abandoned one.
            due_at, retry_at, needs_recovery = time.time(), None, step is not Step.RECONCILE
        elif plan.should_report_delay:
            await _report_delay(lease, output, describe_delay(error))
        with contextlib.suppress(SlackError):
            await output.set_final_status()
        lease.update_schedule(retry_at=retry_at)
        await lease.commit(
            lambda _, locked: locked.release_lease(needs_recovery=needs_recovery, due_at=due_at)
        )

    def _record_failure(self, lease: ThreadLease, error: Exception) -> RetryPlan:
        plan = plan_retry(self.timing, lease.schedule, error, time.time())
        lease.update_schedule(**plan.schedule_changes)
        reason = lease.failure_reason = classify_error(error)

        def record_delay(tx: Transaction, locked: LockedThread) -> None:
            for message in locked.messages:
                tx.outcomes.record(message, OutcomeKind.WAITING, reason)

        lease.stage_change(record_delay)
        return plan

    async def _cancel_stopped_work(self, lease: ThreadLease, error: Exception) -> bool:
        """Return whether the failing work was stopped by a user and is now known to be cancelled."""
        is_stopped = lease.turn.is_stopped if lease.turn else lease.is_stop_requested and lease.is_paused
        if is_stopped and is_transient_error(error) and lease.schedule.retry_count >= MAX_RETRIES_AFTER_STOP:
            with contextlib.suppress(ConsoleError):
                await self.console.cancel_run(lease.session.session_id, None)
                return True
        return False


def _select_due_step(lease: ThreadLease) -> Step | None:
    if lease.schedule.retry_at is not None and lease.schedule.retry_at <= time.time():
        lease.update_schedule(retry_at=None)
        if not lease.turn and any(float(each.ts) < lease.started_at for each in lease.queued_messages):
            # The run that delayed these messages may have been a lost database's turn for them.
            lease.update_schedule(needs_reconciliation=True)
    return select_step(lease)


async def _commit_progress(lease: ThreadLease) -> None:
    """Keep what the failed step achieved, such as a delivered answer, unless that commit is what fails."""
    try:
        await lease.reload_snapshot()
    except (LeaseLostError, StorageUnavailableError):
        raise
    except Exception:
        lease.discard_staged()
        await lease.reload_snapshot()


async def _report_delay(lease: ThreadLease, output: ThreadOutput, notice: str) -> None:
    """Post `notice` once, if a user is waiting for a turn, a message or a decision."""
    waiting_ids = [
        *(message.ts for message in lease.queued_messages),
        *(action.id for action in lease.list_actions(ActionState.DECIDED)),
    ]
    subject_id = lease.turn.id if lease.turn else next(iter(waiting_ids), None)
    if subject_id and not (lease.turn and lease.turn.is_stopped):
        with contextlib.suppress(SlackError):
            await output.post_notice(f"delay:{subject_id}", notice)
            lease.update_schedule(is_delay_reported=True)
