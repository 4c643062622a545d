"""The variables that hold a bucket's secrets, which no record, log or run may get."""

import os

NAMES = frozenset(
    {
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_SECURITY_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    }
)


def scrubbed(text: str, *more: str | None) -> str:
    """A server's error may quote what it was sent."""
    for secret in (*map(os.environ.get, NAMES), *more):
        text = text.replace(secret, "***") if secret and len(secret) > 3 else text
    return text
