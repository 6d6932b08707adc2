"""Creates every service, with its dependencies as constructor arguments."""

from dataclasses import dataclass

from bot.access.approvers import ApproverDirectory
from bot.access.roles import AccessControl
from bot.actions.authorization import DecisionAuthorizer
from bot.actions.cards import ActionCards
from bot.actions.decision_sender import DecisionSender
from bot.actions.notifications import ApproverNotifier
from bot.actions.typed_answers import TypedAnswers
from bot.backends.selection import Backends
from bot.budgets.monthly_caps import MonthlyCaps
from bot.budgets.session_cap import SessionResumer
from bot.client_tools.execution import ReadTools
from bot.commands.agents import AgentCommands
from bot.commands.approvals import ApprovalCommands
from bot.commands.budget import BudgetCommands
from bot.commands.control import ControlCommands
from bot.commands.deletion import DeletionCommands
from bot.commands.feedback import FeedbackCommands
from bot.commands.internal_requests import InternalRequests
from bot.commands.open_actions import OpenActions
from bot.commands.overview import OverviewCommands
from bot.commands.questions import QuestionCommands
from bot.commands.queue import RequestQueue
from bot.commands.runner import RequestRunner
from bot.commands.thread_lookup import ThreadLookup
from bot.console.client import ConsoleClient
from bot.deletion.audit_retention import AuditRetention
from bot.deletion.offboarding import Offboarding
from bot.deletion.reset import ResetService
from bot.deletion.session_deletion import SessionDeleter
from bot.deletion.workspaces import WorkspaceTracker
from bot.handlers.events import EventListeners
from bot.handlers.interactions import InteractionListeners
from bot.intake.backfill import Backfiller
from bot.intake.receiver import MessageReceiver
from bot.intake.triggers import SkipReporter
from bot.jobs import Jobs
from bot.prompts.attachments import AttachmentUploader
from bot.prompts.linked_context import LinkReader
from bot.prompts.slack_reader import SlackReader
from bot.prompts.thread_context import ThreadReader
from bot.recovery.verification import ThreadVerifier
from bot.runtime.background import BackgroundTasks
from bot.runtime.channel_ids import ChannelIdTracker
from bot.runtime.dispatcher import JobDispatcher
from bot.runtime.installation import Installation
from bot.runtime.policy_store import PolicyStore
from bot.runtime.timing import Timing
from bot.runtime.transfers import FileTransfers
from bot.sessions.lifecycle import SessionLifecycle
from bot.sessions.missed_pauses import MissedPauses
from bot.sessions.reconciliation import Reconciler
from bot.settings import Settings
from bot.turns.builder import TurnBuilder
from bot.turns.cancellation import TurnCanceller
from bot.turns.delivery import AnswerDelivery
from bot.turns.runner import TurnRunner
from bot.worker.loop import Worker
from bot.worker.maintenance import Maintenance
from bot.worker.paused_sessions import PausedSessionScanner
from bot.worker.poller import ConsolePoller
from bot.worker.step_handlers import build_step_handlers
from bot.worker.turn_slots import TurnSlots
from bot.worker.waiters import Waiters
from storage.database import Database


@dataclass(frozen=True)
class Application:
    """The services that the entry points use. No service depends on this class."""

    timing: Timing
    db: Database
    installation: Installation
    console: ConsoleClient
    api_version: int
    dispatcher: JobDispatcher
    background: BackgroundTasks
    channel_ids: ChannelIdTracker
    policies: PolicyStore
    sessions: SessionLifecycle
    resets: ResetService
    jobs: Jobs
    events: EventListeners
    interactions: InteractionListeners


def build_application(
    settings: Settings,
    timing: Timing,
    db: Database,
    installation: Installation,
    console: ConsoleClient,
    api_version: int,
) -> Application:
    slack, directory = installation.slack, installation.directory
    dispatcher, background = JobDispatcher(db), BackgroundTasks()
    channel_ids = ChannelIdTracker(settings, db, installation)
    transfers = FileTransfers(timing, slack, console)
    backends = Backends(console, timing, api_version)
    policies = PolicyStore(settings.bot_policy_file, db, directory.groups, console, dispatcher)
    access = AccessControl(settings, timing, installation, policies)
    approvers = ApproverDirectory(settings, access)
    notifier = ApproverNotifier(installation, approvers)

    reader = ThreadReader(db, installation, access)
    slack_reader = SlackReader(timing, db, installation, reader)
    caps = MonthlyCaps(settings, console, policies)
    cards = ActionCards(settings, timing, installation, console, policies, notifier)
    sessions = SessionLifecycle(settings, db, installation, console, policies)
    reconciler = Reconciler(timing, db, console, backends, caps, cards, MissedPauses(console, directory))
    canceller = TurnCanceller(db, console, backends)
    deleter = SessionDeleter(timing, db, installation, console, dispatcher, caps, cards, canceller)
    resets = ResetService(db, installation, sessions, deleter)
    verifier = ThreadVerifier(
        timing, db, installation, console, dispatcher, backends, channel_ids, sessions, deleter
    )
    step_handlers = build_step_handlers(
        verifier,
        cards,
        TurnRunner(
            timing,
            directory,
            access,
            console,
            backends,
            reconciler,
            AnswerDelivery(console, transfers),
            ReadTools(slack_reader),
        ),
        deleter,
        DecisionSender(
            console, backends, caps, DecisionAuthorizer(settings, timing, access, approvers), cards
        ),
        reconciler,
        TypedAnswers(access, reader),
        SessionResumer(console, access, caps),
        TurnBuilder(
            installation,
            access,
            caps,
            reader,
            AttachmentUploader(slack, console, transfers),
            sessions,
            LinkReader(slack_reader),
        ),
    )

    receiver = MessageReceiver(settings, timing, db, policies, installation, dispatcher, background)
    backfiller = Backfiller(timing, db, installation, receiver)
    lookup = ThreadLookup(db, installation, console, dispatcher, access, verifier)
    open_actions = OpenActions(dispatcher, access, verifier)
    user_handlers = (
        OverviewCommands(settings, db, installation, access, approvers, notifier, lookup).get_handlers()
        | ApprovalCommands(settings, policies, access, approvers, notifier, open_actions).get_handlers()
        | QuestionCommands(access, open_actions).get_handlers()
        | AgentCommands(console, policies, access).get_handlers()
        | BudgetCommands(settings, console, dispatcher, access, caps, lookup).get_handlers()
        | ControlCommands(timing, console, dispatcher, access, canceller, verifier, lookup).get_handlers()
        | FeedbackCommands(console).get_handlers()
        | DeletionCommands(settings, db, deleter, resets, lookup, access).get_handlers()
    )
    workspaces = WorkspaceTracker(db, installation, dispatcher, canceller)
    offboarding = Offboarding(timing, db, directory, dispatcher, canceller, resets)
    audit_retention = AuditRetention(settings, db, installation)
    internal_handlers = InternalRequests(
        db,
        installation,
        access,
        canceller,
        backfiller,
        resets,
        offboarding,
        audit_retention,
        notifier,
        SkipReporter(db, installation),
        workspaces,
    ).get_handlers()

    jobs = Jobs(
        settings,
        timing,
        db,
        slack,
        policies,
        dispatcher,
        channel_ids,
        backfiller,
        Worker(
            timing,
            db,
            installation,
            console,
            dispatcher,
            deleter,
            step_handlers,
            Waiters(db, dispatcher),
            TurnSlots(slack.rate_limiter),
        ),
        RequestRunner(settings, timing, db, installation, access, user_handlers, internal_handlers),
        Maintenance(settings, db, dispatcher, deleter, audit_retention),
        ConsolePoller(
            timing, db, console, dispatcher, backends, PausedSessionScanner(db, console, dispatcher)
        ),
        workspaces,
    )
    queue = RequestQueue(db, dispatcher)
    events = EventListeners(installation, channel_ids, receiver, backfiller, queue, db, policies)
    interactions = InteractionListeners(timing, db, installation, background, queue, user_handlers.keys())
    return Application(
        timing,
        db,
        installation,
        console,
        api_version,
        dispatcher,
        background,
        channel_ids,
        policies,
        sessions,
        resets,
        jobs,
        events,
        interactions,
    )
