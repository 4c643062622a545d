"""The one function that judges a commit, for the writer, both hooks and `verify`.

If `admit` returns, then of the commit:
- its one parent is the given state's commit;
- a key that the parent's policy allows for this kind of record signed it;
- it adds one valid record and touches nothing else, or replaces the policy;
- that record passes the rules of the parent's format, or of its own in a first commit;
- its message says what the record says, and the record what the ledger shows.

It reads no clock, configuration or keyring. What it cannot check, it does not admit.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import clip, listed
from ledgerd.records import codec, ids, messages, model, sshsig
from ledgerd.records.codec import Malformed, TooNew
from ledgerd.records.gitobjects import FILE_MODE, LedgerCommit
from ledgerd.records.model import Filed, Observation, Policy, Record, Role, Run
from ledgerd.rules import contests, corrections, findings, rows
from ledgerd.rules.state import Dossier, Objects, PathChange, State, changed_paths

Check = Callable[[Dossier, str, Any], None]
"""Takes the record's subject as it stands before the commit, the record's ID, and the record."""

# The rules of each ledger format. A later one starts from the table before it, and adds to it.
RULES: dict[int, Mapping[type[Record], Sequence[Check]]] = {
    1: {
        model.Policy: [],
        model.Observation: [],
        model.Run: [],
        model.Rejudgement: [corrections.check_correction],
        model.SetAside: [corrections.check_correction],
        model.Withdrawal: [corrections.check_correction],
        model.Row: [rows.check_row],
        model.OutcomeSet: [rows.check_outcome_set],
        model.Finding: [findings.check_finding],
    },
}
RULES[2] = {**RULES[1], model.Row: [rows.check_row, rows.check_requirements]}
# Format 3 changes what a claim's own checks ask, since each is judged by its own format.
RULES[3] = RULES[2]

_SIGN = "sign the commit with your enrolled SSH key: `git -c gpg.format=ssh commit -S`"
_REDO = "drop this commit, and let ledgerd make the record"


class RoleMissing(Refusal):
    """The signer lacks the role that this takes, or nobody would be left who has it."""


def admit(objects: Objects, parent: State | None, oid: str) -> State:
    """Judge the commit with the ID `oid`, and return the ledger as it stands after it.

    `parent` is the state that it must build on, or None for a ledger's first commit. Raise Refusal
    if a rule is broken, and Problem if an object cannot be read or is of a later format.
    """
    try:
        return _admit(objects, parent, oid)
    except TooNew as error:
        raise Problem(f"cannot check commit {oid}: {error}. Upgrade ledgerd.") from error
    except Malformed as error:
        refusal = Refusal(Rule.FORMAT, str(error), _REDO)
        refusal.commit = oid
        raise refusal from error
    except Refusal as refusal:
        refusal.commit = oid
        raise


def _admit(objects: Objects, parent: State | None, oid: str) -> State:
    commit = objects.commit(oid)
    expected = [parent.commit] if parent else []
    if commit.parents != expected:
        message = f"its parents are [{listed(commit.parents)}], and must be [{listed(expected)}]"
        advice = "main is one line without merges: make each commit again on top of its tip"
        raise Refusal(Rule.HISTORY, message, advice)
    key = _signing_key(commit)
    changed = list(islice(changed_paths(objects, parent.tree if parent else None, commit.tree), 8))
    policy = parent.policy if parent else _first_policy(objects, changed)
    name = signer_of(policy, key)
    if commit.committer != name:
        message = f"the committer is {commit.committer!r}, but the key is that of {name}"
        raise Refusal(Rule.SIGNATURE, message, f"commit as that signer: `git -c user.name={name}`")

    path, blob = _record_file(changed)
    record_id, record = _parse(objects, path, blob)
    checks = _checks_for(policy, record)
    _check_authority(parent, policy, name, record)
    _check_path(path, record_id, record)
    codec.check_consistency(record)
    effects = contests.effects_of(parent, record_id, record) if parent else None
    _check_message(commit, messages.message_of(record, record_id, effects))

    state = State(objects, oid, commit.tree)
    if isinstance(record, Policy):
        _check_policy(parent, record, state.read((ids.SIGNERS_FILE,)))
    elif parent and isinstance(record, Filed):
        for check in checks:
            check(parent.dossier(record.subject), record_id, record)
    # Last, so that a false count or route is refused under the rule that explains it.
    _check_summary(record)
    return state


def _signing_key(commit: LedgerCommit) -> str:
    if commit.signature is None and not commit.other_headers:
        raise Refusal(Rule.SIGNATURE, "the commit is not signed", _SIGN)
    if commit.signature is None or commit.other_headers:
        header = commit.other_headers.split(b" ")[0].decode(errors="replace")
        message = f"the commit must have one signature and no other header, but has {header!r}"
        raise Refusal(Rule.SIGNATURE, message, _SIGN)
    try:
        return sshsig.verify(commit.signature, commit.signed_bytes)
    except Malformed as error:
        raise Refusal(Rule.SIGNATURE, f"the signature is not good: {error}", _SIGN) from error


def _first_policy(objects: Objects, changed: list[PathChange]) -> Policy:
    if [change.path for change in changed] == [(name,) for name in ids.TOP_FILES]:
        record = _parse(objects, *_record_file(changed))[1]
        if isinstance(record, Policy):
            return record
    raise Refusal(
        Rule.HISTORY,
        f"a ledger's first commit holds just a policy and its files ({listed([*ids.TOP_FILES])}), "
        f"and this one {listed(list(map(str, changed))) or 'is empty'}",
        "check that this is the right repository; `ledgerd init` starts a new ledger",
    )


def _record_file(changed: list[PathChange]) -> tuple[tuple[str, ...], str]:
    """Return the path and blob of the commit's one record."""
    files = {c.path: c.new.oid for c in changed if c.new and c.new.mode == FILE_MODE}
    if len(files) == len(changed):
        top = (ids.POLICY_FILE,)
        if top in files and all(len(path) == 1 and path[0] in ids.TOP_FILES for path in files):
            return top, files[top]
        if len(changed) == 1 and changed[0].old is None:
            return files.popitem()
    does = listed(list(map(str, changed))) or "changes nothing"
    message = f"a commit adds exactly one regular file, and this one {does}"
    advice = "records are never edited or deleted: use `ledgerd set-aside` or `ledgerd withdraw`"
    raise Refusal(Rule.APPEND_ONLY, message, advice)


def _parse(objects: Objects, path: tuple[str, ...], blob: str) -> tuple[str, Record]:
    if path != (ids.POLICY_FILE,) and path[0] not in ("subjects", ids.OBSERVATIONS):
        raise Refusal(Rule.APPEND_ONLY, f"no record belongs at {'/'.join(path)}", _REDO)
    try:
        return objects.record(blob)
    except Malformed as error:
        # Only a policy can raise the format, so any other record that claims to is just wrong.
        if isinstance(error, TooNew) and len(path) == 1:
            raise
        raise Malformed(f"{'/'.join(path)} is not a valid record: {error}") from error


def _check_path(path: tuple[str, ...], record_id: str, record: Record) -> None:
    expected = ids.path_of(record, record_id)
    if path != expected:
        message = f"the record is at {'/'.join(path)}, and its content gives {'/'.join(expected)}"
        raise Refusal(Rule.APPEND_ONLY, message, _REDO)


def _check_message(commit: LedgerCommit, expected: str) -> None:
    actual = commit.message.decode(errors="surrogateescape").removesuffix("\n").split("\n")
    for has, wanted in zip_longest(actual, expected.removesuffix("\n").split("\n")):
        if has != wanted:
            has, wanted = ("nothing" if x is None else repr(clip(x, 300)) for x in (has, wanted))
            message = f"the commit message has {has} where the record gives {wanted}"
            raise Refusal(Rule.MESSAGE, message, "correct that line with `git commit --amend -S`")


def _check_summary(record: Record) -> None:
    if isinstance(record, Policy):
        expected = messages.POLICY_PREFIX + record.summary.removeprefix(messages.POLICY_PREFIX)
    else:
        expected = messages.summary_of(record)
    if record.summary != expected:
        message = f"the summary is {record.summary!r}, and the record's fields give {expected!r}"
        raise Refusal(Rule.MESSAGE, message, _REDO)


def _checks_for(policy: Policy, record: Record) -> Sequence[Check]:
    """Return what the record must pass while `policy` is in force.

    Raise Malformed if that policy's format cannot hold it. Only a policy may be newer.
    """
    rules = RULES[policy.format]
    is_newer = record.format > policy.format and not isinstance(record, Policy)
    if is_newer or type(record) not in rules:
        what = f"{model.kind_of(record)} record of format {record.format}"
        raise Malformed(f"a ledger of format {policy.format} holds no {what}")
    return rules[type(record)]


def allowed_signers(policy: Policy) -> bytes:
    """Return the file that lets stock Git check signatures, of retired and revoked keys too."""
    signers = sorted(policy.signers.items())
    return "".join(f'{name} namespaces="git" {who.key}\n' for name, who in signers).encode()


def signer_of(policy: Policy, key: str) -> str:
    """Return the name under which a public key may sign now. Raise Refusal if it may not."""
    advice = "sign with a key that is active in policy.toml, or ask an admin to add this one"
    for name, signer in policy.signers.items():
        if signer.key == key:
            if signer.state == "active":
                return name
            raise Refusal(Rule.SIGNATURE, f"the key of {name} is {signer.state}", advice)
    raise Refusal(Rule.SIGNATURE, f"key {sshsig.fingerprint(key)} is not in the policy", advice)


def _check_authority(parent: State | None, policy: Policy, name: str, record: Record) -> None:
    """Raise Refusal unless the record is `name`'s own, and `name` has the role for it."""
    if record.signer != name:
        message = f"the record names {record.signer} as its signer, but the key is that of {name}"
        raise Refusal(Rule.SIGNATURE, message, "a record must be committed by its own signer")
    roles = policy.signers[name].roles
    enough = _roles_for(parent, record)
    if not set(enough) & set(roles):
        kind, role = model.kind_of(record), enough[0]
        message = f"this {kind} record needs the role {role!r}, and {name} has {roles}"
        advice = f"ask a signer who has the role {role!r} to make it"
        raise RoleMissing(Rule.SIGNATURE, message, advice)


def _roles_for(parent: State | None, record: Record) -> list[Role]:
    if parent is None or isinstance(record, Policy):
        return ["admin"]
    if isinstance(record, Run | Observation):
        return ["run"]
    if isinstance(record, model.SetAside | model.Rejudgement):
        run = parent.dossier(record.subject).get(Run, record.run)
        if run and isinstance(record, model.SetAside) and run.end == "complete":
            return ["admin"]
        if run and isinstance(record, model.Rejudgement) and run.signer == record.signer:
            return ["certify", "run"]
    return ["certify"]


def _check_policy(parent: State | None, new: Policy, signers_file: bytes) -> None:
    """Raise Refusal unless `new` may follow the policy in force, and gives this signers' file."""
    if parent is None:
        _require(new.nonce and not new.replaces, "the first policy needs a nonce and replaces none")
    else:
        complaint = f"it replaces {new.replaces}, but the policy in force is {parent.policy_id}"
        _require(new.replaces == parent.policy_id, complaint)
        _check_succession(parent.policy, new)
    signers = new.signers.values()
    _require(new.active("admin"), "it leaves no active admin", RoleMissing)
    _require(len({signer.key for signer in signers}) == len(signers), "it gives a key two names")
    for name, signer in new.signers.items():
        try:
            sshsig.load_public(signer.key)
        except Malformed as error:
            _require(False, f"signer {name}: {error}")
    _require(new.min_processes >= 2, f"min_processes is {new.min_processes}, below 2")
    _require(new.min_signers >= 1, f"min_signers is {new.min_signers}, below 1")
    percent = new.max_masked_percent
    _require(percent < 100, f"max_masked_percent is {percent}, above 99")
    _require(signers_file == allowed_signers(new), "allowed_signers is not the one that it gives")


def _check_succession(old: Policy, new: Policy) -> None:
    _require(new.format >= old.format, f"it lowers the format from {old.format} to {new.format}")
    # Old records name their signers, so a name must mean one key for good.
    for name, before in old.signers.items():
        after = new.signers.get(name)
        _require(after and after.key == before.key, f"it drops or changes the key of {name}")
        _require(new.revoked(name) or not old.revoked(name), f"it restores {name}, who was revoked")


def _require(condition: object, complaint: str, kind: type[Refusal] = Refusal) -> None:
    if not condition:
        advice = "correct the new policy.toml and allowed_signers, and commit them on the tip"
        raise kind(Rule.POLICY, f"the policy is not valid: {complaint}", advice)
