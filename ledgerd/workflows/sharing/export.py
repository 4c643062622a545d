"""Signs a statement about a row, which must be certified as far as anyone here can know."""

import json
from typing import Any, NoReturn

from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, Signature, Signer, SSlibKey  # type: ignore[attr-defined]

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import short
from ledgerd.host import keys
from ledgerd.queries import lookup
from ledgerd.queries.claims import RowStatus
from ledgerd.records import sshsig
from ledgerd.records.model import Row
from ledgerd.repo.writer import signer_name
from ledgerd.rules.standing import Standing
from ledgerd.workflows.inspecting.status import status_of
from ledgerd.workflows.session import Session

_RULES = {Standing.CONTESTED: Rule.DISSENT, Standing.UNRESOLVED: Rule.DISSENT}


class _AgentSigner(Signer):
    def __init__(self, public: str) -> None:
        # An agent cannot make RSA-PSS.
        scheme = "rsa-pkcs1v15-sha256" if public.startswith("ssh-rsa") else None
        self._line, self._key = (
            public,
            SSlibKey.from_crypto(sshsig.load_public(public), None, scheme),
        )

    @classmethod
    def from_priv_key_uri(cls, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("a key in ssh-agent has no URI")

    @property
    def public_key(self) -> SSlibKey:
        return self._key

    def sign(self, payload: bytes) -> Signature:
        signature = Signature(self._key.keyid, keys.agent_sign_plainly(self._line, payload).hex())
        self._key.verify_signature(signature, payload)
        return signature


def certified(session: Session, text: str) -> RowStatus:
    state = session.audited_state()
    found = status_of(session, state, *lookup.find(state, text, [Row]))
    (row,) = found.rows
    name, standing = f"row {short(row.id)}", row.standing
    if standing is not Standing.CERTIFIED:
        message = f"{name} is {standing}, and only a certified row is exported"
        advice = f"`{session.command('show', short(row.id))}` says why"
        raise Refusal(_RULES.get(standing, Rule.EVIDENCE), message, advice, row.dissent)
    # An attestation travels alone, and cannot be called back.
    if found.code:
        status = session.command("status", short(row.id))
        raise Problem(f"a record that waits here may overturn {name}. `{status}` says which.")
    if found.hub and (row.id in found.hub.unpushed or found.hub.contact.stopped):
        raise Problem(f"the hub has not confirmed {name}. Run `{session.command('sync')}` first.")
    return row


def sealed(
    session: Session, row: RowStatus, statement: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The DSSE envelope, and the key that verifies it."""
    key_file = session.key or session.home.host().key
    private, public = keys.private_or_agent(key_file, session.progress.secret)
    policy = row.dossier.state.policy
    if (name := signer_name(policy, public)) not in policy.active("certify"):
        raise Problem("an attestation is signed by an active key with the role certify: use --key")
    signer = CryptoSigner(private) if private else _AgentSigner(public)
    payload = json.dumps(statement, sort_keys=True).encode()
    (envelope := Envelope(payload, "application/vnd.in-toto+json", {})).sign(signer)
    key = {"keyid": signer.public_key.keyid, **signer.public_key.to_dict(), "signer": name}
    return envelope.to_dict(), key
