"""Puts a Cognipeer Console agent into Slack."""
