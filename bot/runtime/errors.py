"""The errors that control a worker, and which other errors are transient."""

from bot.console.errors import ConsoleBusyError, ConsoleError, ConsoleUnavailableError
from bot.runtime.timing import Timing
from bot.slack.client import SlackError, SlackReadError, SlackUnavailableError
from bot.views import notices
from storage.errors import StorageUnavailableError

# A step is abandoned after this many errors that are not transient.
MAX_ERROR_COUNT = 3
_DELAY_REASONS = {notices.CAP_IS_RESERVED: "cap_reserved", notices.TOO_MANY_TURNS: "too_many_turns"}


class LeaseLostError(Exception):
    """Another worker has taken the thread or the request, having found this one dead or frozen."""


class RetryLaterError(Exception):
    """The step had no effect and must be retried. `notice` is posted if the delay becomes long."""

    def __init__(self, notice: str, retry_after: float | None = None) -> None:
        self.notice = notice
        self.retry_after = retry_after


def is_transient_error(error: BaseException) -> bool:
    return isinstance(
        error, ConsoleUnavailableError | ConsoleBusyError | SlackUnavailableError | StorageUnavailableError
    )


def has_timed_out(timing: Timing, error: Exception, failure_duration: float) -> bool:
    """Return whether a transient `error` has lasted too long after `failure_duration` seconds."""
    timeout = timing.refused_read_timeout if isinstance(error, SlackReadError) else timing.retry_timeout
    return failure_duration > timeout


def classify_error(error: Exception) -> str:
    """Return the `reason` of the outcome of a message that `error` delays or ends."""
    if isinstance(error, RetryLaterError):
        return _DELAY_REASONS.get(error.notice, "console_busy")
    if isinstance(error, ConsoleError):
        return "console_access" if error.is_access_denied else f"console:{error.code or error.status}"
    if isinstance(error, SlackReadError):
        return f"slack_lookup:{error.code}"
    return f"slack:{error.code}" if isinstance(error, SlackError) else "bug"


def describe_delay(error: Exception) -> str:
    if isinstance(error, ConsoleBusyError):
        return notices.CONSOLE_BUSY if error.is_run_limit else notices.CONSOLE_RATE_LIMITED
    if not isinstance(error, ConsoleError):
        return notices.SLACK_DOWN
    if error.is_access_denied:
        return notices.ADDRESS_DENIED if error.code == "ip_not_allowed" else notices.TOKEN_DENIED
    return notices.CONSOLE_DOWN


def describe_error(error: Exception) -> str:
    """Return the notice for work that `error` has ended."""
    if isinstance(error, SlackReadError):
        return notices.describe_refused_read(error.code)
    if is_transient_error(error):
        return notices.describe_failure("outage")
    if isinstance(error, ConsoleError):
        return notices.describe_failure(error.code, error.status, error.error_type)
    return notices.describe_failure("bug")
