"""What the page of signers shows."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ledgerd.actions.policy import THRESHOLDS
from ledgerd.queries.survey import Survey
from ledgerd.records import codec, sshsig
from ledgerd.records.gitobjects import LedgerCommit
from ledgerd.records.model import Policy
from ledgerd.repo.hub import CommittedRecord


def page(found: Survey) -> dict[str, Any]:
    state, history = found.state, []
    before: dict[str, str] = {}
    for oid in found.line:
        if (logged := CommittedRecord(state.objects, oid)).kind == "policy":
            policy = codec.parse(logged.read())
            assert isinstance(policy, Policy)
            # From the policies themselves: a title is free text, and could say anything.
            now = _facts(policy)
            changes = [text for name, text in now.items() if before.get(name) != text]
            date, before = _date(state.objects.commit(oid)), now
            history.append({"commit": oid, "date": date, "policy": policy, "changes": changes})
    keys = {name: sshsig.fingerprint(one.key) for name, one in state.policy.signers.items()}
    return {"policy": state.policy, "fingerprints": keys, "history": history[::-1]}


def _facts(policy: Policy) -> dict[str, str]:
    states = {name: f"{one.state} ({', '.join(one.roles)})" for name, one in policy.signers.items()}
    signers = {f"signer {name}": f"{name} is {state}" for name, state in states.items()}
    return signers | {key: f"{key} = {getattr(policy, key)}" for key in THRESHOLDS}


def _date(commit: LedgerCommit) -> str:
    """As its signer's clock had it."""
    with suppress(ValueError, OverflowError):
        if found := re.search(rb"\ncommitter .*> (\d+) ", commit.signed_bytes):
            return datetime.fromtimestamp(int(found[1]), UTC).strftime("%Y-%m-%d %H:%M")
    return ""
