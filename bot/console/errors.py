"""Exceptions raised by Console calls.

ConsoleError
├── ConsoleUnavailableError   no usable response, or a transient error: the call may have taken effect
├── ConsoleBusyError          a rate or concurrency limit: retry later
└── ConsoleRefusalError       a permanent error in a Console error format; `code` gives the cause
    ├── SessionNotFoundError  the session was deleted
    └── IdentityRefusalError  the Console does not let the call run as that person
"""

import contextlib
import json
import time
from email.utils import parsedate_to_datetime
from typing import Any

# The code of a response in none of the Console's formats, such as a proxy's error page.
UNRECOGNIZED_RESPONSE = "unrecognized_response"
MAX_RETRY_AFTER = 3600
# Precedes the code of an `IdentityRefusalError`, since other errors use some of the same codes.
IDENTITY_PREFIX = "identity:"

_IDENTITY_CODES = {
    "delegation_not_enabled", "invalid_assertion", "expired", "untrusted_key", "unknown_principal",
    "disabled", "seat_limit", "conflict", "project_not_accessible", "delegation_refused",
}  # fmt: skip
_PERMISSION_CODES = {"session_forbidden", "action_forbidden", "not_session_owner"}
_RUN_LIMIT_CODES = {"agent_run_concurrency_limit", "agent_quota_exceeded"}
# These have status 429, but are not transient.
_EXHAUSTED_CODES = {"spend_limit_exceeded", "quota_exceeded", "storage_quota_exceeded", "insufficient_quota"}
# These say nothing of the person, even with status 403.
_IMPERSONAL_CODES = {
    UNRECOGNIZED_RESPONSE,
    "ip_not_allowed",
    "attachments_disabled",
    "budget_override_forbidden",
    "insufficient_credits",
    *_EXHAUSTED_CODES,
}
# These codes or types have a 5xx status, but describe a turn that ran and failed.
_FAILED_TURN_CODES = {"agent_run_failed", "provider_authentication_error", "provider_permission_error"}


class ConsoleError(Exception):
    """`message` can contain user text, so `str()`, and therefore the logs, omit it."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str = "",
        retry_after: float | None = None,
        error_type: str = "",
    ) -> None:
        super().__init__(f"{status} {code}".strip())
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.error_type = error_type

    @property
    def is_access_denied(self) -> bool:
        """Whether the Console rejects the API token or the bot's IP address, for every call."""
        if self.code == UNRECOGNIZED_RESPONSE or isinstance(self, IdentityRefusalError):
            return False
        return self.status == 401 or self.code == "ip_not_allowed"


class ConsoleUnavailableError(ConsoleError):
    pass


class ConsoleBusyError(ConsoleError):
    @property
    def is_run_limit(self) -> bool:
        """Any other 429 is a plan's request limit, or the model provider's after a synchronous turn ran."""
        return self.code in _RUN_LIMIT_CODES


class ConsoleRefusalError(ConsoleError):
    pass


class SessionNotFoundError(ConsoleRefusalError):
    pass


class IdentityRefusalError(ConsoleRefusalError):
    pass


def attribute_to_user(error: ConsoleError) -> ConsoleError:
    """Return the error of a call that was made as a person, whose refusal says nothing of the API token."""
    if error.status in (401, 403) and error.code in _IDENTITY_CODES | _PERMISSION_CODES:
        return IdentityRefusalError(error.status, IDENTITY_PREFIX + error.code)
    if error.status == 403 and error.code not in _IMPERSONAL_CODES:
        return IdentityRefusalError(error.status, IDENTITY_PREFIX + "permission_error")
    return error


def parse_error_response(status: int, content: bytes, retry_after: str | None) -> ConsoleError:
    details, delay = _parse_error_body(status, content), _parse_retry_after(retry_after)
    if details is not None:
        return build_error(status, details, delay)
    if status == 413:
        # The body of the Console's own 413 is unknown, and no retry makes a request smaller.
        return ConsoleRefusalError(status, "too_large")
    return (ConsoleBusyError if status == 429 else ConsoleUnavailableError)(
        status, UNRECOGNIZED_RESPONSE, "", delay
    )


def build_error(status: int, details: dict[str, Any], retry_after: float | None = None) -> ConsoleError:
    error_type = str(details.get("type") or "")
    code = str(details.get("code") or error_type)
    fields = (status, code, str(details.get("message") or ""), retry_after, error_type)
    has_turn_failed = _FAILED_TURN_CODES & {code, error_type} or details.get("side_effects_possible")
    if code == "session_not_found":
        return SessionNotFoundError(*fields)
    if code in _RUN_LIMIT_CODES or (status == 429 and code not in _EXHAUSTED_CODES):
        return ConsoleBusyError(*fields)
    # Access errors count as transient, because a key rotation causes them briefly.
    if (error := ConsoleUnavailableError(*fields)).is_access_denied:
        return error
    return error if (status >= 500 or status == 408) and not has_turn_failed else ConsoleRefusalError(*fields)


def _parse_error_body(status: int, content: bytes) -> dict[str, Any] | None:
    """Return the error fields, or None unless `content` is in a format that the Console uses for `status`."""
    body: Any = None
    with contextlib.suppress(ValueError, RecursionError):
        body = json.loads(content)
    match body:
        case _ if status < 400:
            return None
        case {"error": {"type": str()} | {"code": str()} as details}:
            return dict(details)
        case {"error": str(message), "code": str(code)}:
            return {"message": message, "code": code}
        case {"error": "Agent not found"} if status == 404:
            return {"code": "agent_not_found"}
        # Gateways and web frameworks use these two formats too, for an unknown route.
        case {"error": str(), "message": str(message)} if status in (401, 503):
            return {"message": message}
        case {"error": str(message)} if status not in (404, 405) and "message" not in body:
            return {"message": message}
    return None


def _parse_retry_after(header: str | None) -> float | None:
    """Return a positive delay in seconds. Without one, the caller's own backoff applies."""
    if header is None:
        return None
    seconds = 0.0
    with contextlib.suppress(ValueError):
        is_number = header.isdecimal()
        seconds = float(header) if is_number else parsedate_to_datetime(header).timestamp() - time.time()
    return min(seconds, MAX_RETRY_AFTER) if seconds > 0 else None
