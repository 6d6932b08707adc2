"""What people are told for each of the Console's error codes."""

from bot.console.errors import IDENTITY_PREFIX

ASK_OPERATOR = "Ask whoever runs this bot to check"
_TRY_AGAIN = "Send your message again to retry."
MAY_HAVE_ACTED = "It may have done part of the work, so check before you send your message again."

FAILURE_MESSAGES = {
    "guardrail_block": "A guardrail in the Console blocked this. Rephrase your message and send it again.",
    "agent_not_found": f"This thread's agent no longer exists. {ASK_OPERATOR} it, then start a new thread.",
    "agent_inactive": (
        f"The agent is switched off. {ASK_OPERATOR} it in the Console, then send your message again."
    ),
    "spend_limit_exceeded": "Your company has reached its spending limit in the Console. "
    "Ask a Console admin to raise it, then send your message again.",
    "attachments_disabled": "The agent does not take files. Send your message again without them.",
    "attachment_not_found": "A file was gone from the Console before the agent could read it. "
    "Send your message and the file again.",
    "invalid_variables": "The agent needs variables that Slack cannot supply. "
    "Ask its owner to make them optional in the Console.",
    "agent_config_error": "The agent is set up wrongly. Ask its owner to check it in the Console.",
    "provider_authentication_error": "The model's provider refused the agent. "
    "Ask its owner to check the provider's key in the Console.",
    "agent_model_not_found": "The agent's model is missing or cannot be used. "
    "Ask the agent's owner to choose another in the Console.",
    "session_budget_unenforceable": "The agent's model has no price, so this thread's cap cannot be enforced "
    "and nothing ran. Ask a Console admin to give the model a price, or ask whoever runs this bot to set "
    "`BOT_THREAD_BUDGET_USD=off` and then start a new thread.",
    "rate_limit_error": "The model's provider is limiting this agent's requests. "
    f"Wait a minute, and tell the agent's owner if it goes on. {MAY_HAVE_ACTED}",
    "provider_error": f"The model's provider failed or did not respond. {MAY_HAVE_ACTED}",
    "content_policy_violation": "The model's provider refused this content. Rephrase your message.",
    "insufficient_quota": "The account at the model's provider has no quota left. "
    "Ask the agent's owner to add some.",
    "context_length_exceeded": "This conversation is too long for the agent's model. Start a new thread.",
    "insufficient_credits": "Your company's Console plan has no credits left. "
    "Ask a Console admin to add some, then send your message again.",
    "storage_quota_exceeded": "The Console's storage is full. "
    "Ask a Console admin to free some, then send your message again.",
    "max_duration_exceeded": f"The agent ran out of time. {MAY_HAVE_ACTED}",
    "interrupted": f"The Console was interrupted while the agent worked. {MAY_HAVE_ACTED}",
    "precondition_failed": f"The agent could not start. {_TRY_AGAIN}",
    "owner_disabled": "The Console account that this turn runs as cannot be used. "
    "Ask a Console admin to check it: "
    "it is yours if the bot acts as each person, and otherwise that of the bot's API token.",
    "agent_run_not_found": f"The Console no longer knows this turn. {MAY_HAVE_ACTED}",
    "forbidden": (
        f"The Console refused this bot's API token. {ASK_OPERATOR} it, then send your message again."
    ),
    "too_large": "That was too large for the Console. Send a shorter message.",
    "outage": f"I could not get this through for a whole day, so I gave up. {MAY_HAVE_ACTED}",
    "bug": f"Something went wrong in this bot. {ASK_OPERATOR} its logs. {MAY_HAVE_ACTED}",
}
_DELEGATION_FIX = f"{ASK_OPERATOR} its delegation settings, with `cognipeer-slack doctor`."
_IDENTITY_MESSAGES = {
    "delegation_not_enabled": "This bot's API token may not act for people. Ask a Console admin to allow it.",
    "invalid_assertion": f"The Console does not accept this bot's proof of who you are. {_DELEGATION_FIX}",
    "untrusted_key": f"The Console does not know this bot's signing key. {_DELEGATION_FIX}",
    "expired": f"The Console finds this bot's proof of who you are out of date. {ASK_OPERATOR} its clock.",
    "unknown_principal": "You have no account in the Console. "
    "Ask a Console admin to create one with your Slack email address.",
    "disabled": "Your account in the Console is disabled. Ask a Console admin to enable it.",
    "seat_limit": "The Console has no licence seat left for you. Ask a Console admin to free or add one.",
    "conflict": "The Console cannot tell which account is yours. Ask a Console admin to link the right one.",
    "project_not_accessible": "Your Console account has no access to this agent's project. "
    "Ask a Console admin to add you.",
    "delegation_refused": "The Console does not let this bot act for its owner, "
    "nor by default for its admins. "
    "A Console admin can allow admins. The owner must use the Console itself.",
    "session_forbidden": "Your Console account may not use a session that someone else started. "
    "Start your own thread, or ask a Console admin for write access to Agents.",
    "action_forbidden": "The Console does not let your account decide this. "
    "Ask the agent's owner who may approve.",
    "not_session_owner": "The Console takes a rating only from the person who started the thread.",
    "permission_error": "Your Console account may not use agents. Ask a Console admin for access to Agents.",
}
FAILURE_MESSAGES |= {IDENTITY_PREFIX + code: text for code, text in _IDENTITY_MESSAGES.items()}
ERROR_CODE_ALIASES = {
    "agent_model_missing": "agent_model_not_found",
    "agent_model_incompatible": "agent_model_not_found",
    "agent_provider_not_found": "agent_config_error",
    "agent_provider_unsupported": "agent_config_error",
    "model_parameter_unsupported": "agent_config_error",
    "model_not_found": "agent_model_not_found",
    "provider_timeout": "provider_error",
    "provider_unavailable": "provider_error",
    "invalid_api_key": "provider_authentication_error",
    "permission_denied": "provider_authentication_error",
    "rate_limit_exceeded": "rate_limit_error",
    "agent_not_active": "agent_inactive",
    "provider_permission_error": "provider_authentication_error",
    "timeout": "max_duration_exceeded",
    "agent_run_max_duration_exceeded": "max_duration_exceeded",
    "agent_run_interrupted": "interrupted",
    "worker_lost": "interrupted",
    "expired": "precondition_failed",
    "owner_unverifiable": "owner_disabled",
    "session_forbidden": "forbidden",
    "action_forbidden": "forbidden",
    "session_not_found": "agent_run_not_found",
}
