"""The time and the nonce that make each record its own. No rule reads either."""

import os
from datetime import UTC, datetime
from typing import TypedDict

from ledgerd.records.model import FORMAT, Format


class Heading(TypedDict):
    format: Format
    summary: str
    signer: str
    procedure: str
    subject: str
    at: str
    nonce: str


def heading(signer: str, procedure: str, subject: str) -> Heading:
    """Return the fields that start a new record. `messages.summarised` fills in its summary."""
    return Heading(
        format=FORMAT,
        summary="",
        signer=signer,
        procedure=procedure,
        subject=subject,
        at=now(),
        nonce=new_nonce(),
    )


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def seconds_between(earlier: str, later: str) -> float:
    """Return the seconds between two times, or 0 if one is no date, which admission allows."""
    try:
        return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
    except ValueError:
        return 0


def new_nonce() -> str:
    return os.urandom(16).hex()
