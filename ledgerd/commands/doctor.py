"""Looks over what a host needs, and says how to mend each thing. It mends nothing itself."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ledgerd.actions import policy, uploads
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count
from ledgerd.commands import options
from ledgerd.host import keys, queue, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.queries.view import backlog
from ledgerd.records import sshsig
from ledgerd.records.ids import README_FILE
from ledgerd.render.lines import Grid, Styled
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.repo import audit, hooks, hub, writer
from ledgerd.repo.audit import RecordsLost
from ledgerd.repo.git import Damaged, Git, ask_git
from ledgerd.repo.hub import OWN_REFS, Hub
from ledgerd.repo.remote import Remote
from ledgerd.runner import sandbox
from ledgerd.system import disk
from ledgerd.system.tracing import tracer

_LEAST_GIT = (2, 36)
_LOW, _FULL = 1 << 30, 16 << 20


class Result(NamedTuple):
    state: Literal["ok", "warning", "failed"]
    message: str
    fix: str | None = None


Results = Iterator[Result]


def examine(session: Session) -> list[tuple[str, Result]]:
    _ = session.home
    checks: dict[str, Callable[[Session], Results]] = {
        "git": _git,
        "ledger": _ledger,
        "hooks": _hooks,
        "key": _key,
        "hub": _hub,
        "daemon": _daemon,
        "spool": _spool,
        "disk": _disk,
        "bucket": _bucket,
        "procedures": _procedures,
        "trace": _tracer,
        "sandbox": _sandbox,
    }
    found = []
    for name, check in checks.items():
        try:
            with session.progress.working(f"checking the {name}"):
                found += [(name, result) for result in check(session)]
        except (Refusal, Problem, OSError) as error:
            if any(other == "ledger" for other, result in found if result.state == "failed"):
                found.append((name, Result("warning", "not checked", "mend the ledger first")))
            else:
                found.append((name, _failure(session, error)))
    return found


def _failure(ledger: LocalLedger, error: Exception) -> Result:
    mend = f"run `{ledger.command('mend')}`"
    if isinstance(error, Damaged):
        return Result("failed", error.cause, mend)
    if isinstance(error, RecordsLost) and not ledger.git.work_tree:
        return Result("failed", str(error), mend)
    if isinstance(error, Refusal):
        return Result("failed", f"{error} ({error.commit})", error.advice)
    return Result("failed", str(error))


def _git(_: Session) -> Results:
    if not shutil.which("git"):
        yield Result("failed", "there is no git on PATH", "install Git")
        return
    said = subprocess.run(["git", "version"], capture_output=True, text=True).stdout
    if tuple(map(int, re.findall("[0-9]+", said)[:2])) >= _LEAST_GIT:
        yield Result("ok", said.strip())
    else:
        fix = "upgrade to Git 2.36 or later, which flushes refs to disk"
        yield Result("warning", said.strip(), fix)


def _ledger(ledger: LocalLedger) -> Results:
    git = Git.open(ledger.home.path, heals=False)
    upstream = Hub(git)
    if upstream.root and not (git.refs() or upstream.url or audit.noted_tips(git)):
        yield Result("warning", "this hub is empty", "run `ledgerd sync URL` on a host")
        return
    audit.check_no_replacements(git)
    state = audit.replay_all(git)  # Only reading every object shows that each can be read.
    state.read((README_FILE,))  # No rule does.
    if (
        shutil.which("git")
        and ask_git(git.path, "symbolic-ref", "HEAD") is None
        and not git.work_tree
    ):
        raise Damaged(f"Git cannot read {git.path}/HEAD")
    for ref in git.refs():
        if ref.startswith(OWN_REFS):
            hub.find_fork(git.objects, state.commit, git.target(ref))
    yield Result("ok", f"{ledger.home.path} holds every rule up to {state.commit[:12]}")
    if audit.signers_path_is_stale(git):
        said = "it was moved, and Git looks for its signers where it was"
        yield Result("warning", said, f"run `{ledger.command('mend')}`")
    for text in policy.warnings(state.policy):
        yield Result("warning", text)


def _hooks(ledger: LocalLedger) -> Results:
    faults = hooks.faults(ledger.git)
    state: Literal["warning", "failed"] = "warning" if ledger.git.work_tree else "failed"
    for fault in faults:
        force = ["--force"] if fault.needs_force else []
        yield Result(state, fault.message, f"run `{ledger.command('hooks', 'install', *force)}`")
    if not faults:
        yield Result("ok", "both are installed, and refuse a bad push")


def _key(ledger: LocalLedger) -> Results:
    if not (ledger.paths.key or (ledger.home.path / "host.toml").exists()):
        if ledger.git.work_tree or (Hub(ledger.git).root and not Hub(ledger.git).url):
            yield Result("ok", "none: this copy is a hub, or is only read")
        else:
            where = f"{ledger.home.path}/host.toml"
            fix = f"to record here, write a `name` and a `key` path in {where}"
            yield Result("warning", "this copy has no key", fix)
        return
    file = ledger.paths.key or ledger.home.host().key
    public, policy = keys.public_of(file), ledger.state().policy
    if not (name := writer.signer_name(policy, public)):
        line = writer.enrol_line("NAME" if ledger.paths.key else ledger.home.host().name, public)
        yield Result("failed", f"{file} is not enrolled", f"an admin runs `{line}`; then sync both")
    elif (signer := policy.signers[name]).state != "active":
        yield Result("failed", f"{name} is {signer.state}", "enrol a new key under a new name")
    else:
        yield Result("ok", f"{name} ({', '.join(signer.roles)}), {sshsig.fingerprint(public)}")
    if file.suffix != ".pub" and file.stat().st_mode & 0o077:
        yield Result("warning", "others may read it", f"run `chmod 600 {shlex.quote(str(file))}`")
    try:
        keys.load(file)
    except Problem as error:
        yield Result("warning", "it cannot sign unattended, as the daemon must", str(error))


def _hub(ledger: LocalLedger) -> Results:
    if Hub(ledger.git).tip and not Hub(ledger.git).url:
        yield Result("failed", "its address is lost", f"run `{ledger.command('sync', 'URL')}`")
        return
    if not (Hub(ledger.git).url and (found := backlog(ledger, ledger.state()))):
        yield Result("ok", "none")
        return
    sync = f"run `{ledger.command('sync')}`"
    try:
        Remote(ledger.git, found.address, attended=False).look()
    except (Problem, Refusal) as error:
        url = shlex.quote(found.address.words[0])
        fix = f"see that `git ls-remote {url}` works without a prompt"
        yield Result("failed", str(error), f"{fix}; if it has moved, run `ledgerd sync NEW-URL`")
    else:
        yield Result("ok", f"{found.address} answers")
    if found.contact.stopped:
        fix = f"{sync} for the steps"
        yield Result("failed", f"syncing has stopped: {found.contact.trouble}", fix)
    if waiting := len(found.unpushed) + len(found.held):
        yield Result("warning", f"it has not got {count(waiting, 'record')} of this host", sync)


def _daemon(ledger: LocalLedger) -> Results:
    waiting = sum(job.state == "queued" for job in queue.list_jobs(ledger.home))
    if (up := state_files.running_daemon(ledger.home)) and up.trouble:
        fix = "mend that; it tries again itself"
        yield Result("failed", f"it cannot commit: {up.trouble}", fix)
    elif up:
        yield Result("ok", f"pid {up.pid} on {up.host}, since {up.since[:19]}Z")
    elif waiting:
        start, install = ledger.command("daemon"), ledger.command("service", "install")
        fix = f"start `{start}`, or run `{install}`"
        yield Result("warning", f"not running, and the queue has {count(waiting, 'job')}", fix)
    else:
        yield Result("ok", "not running, and nothing needs it")


def _spool(ledger: LocalLedger) -> Results:
    spool = ledger.home.spool
    waiting, parked = spool.pending(), spool.parked_files()
    if waiting:
        fix = f"run `{ledger.command('flush')}`"
        yield Result("warning", f"{count(len(waiting), 'run')} not yet in the ledger", fix)
    if parked:
        fix = f"read each .why file in {spool.parked}, then delete the two"
        yield Result("warning", f"{count(len(parked), 'file')} parked", fix)
    if not (waiting or parked):
        yield Result("ok", "empty")


def _bucket(ledger: LocalLedger) -> Results:
    if not ledger.bucket:
        return
    found, fix = uploads.standing(ledger), f"`{ledger.command('store', '--upload')}`"
    if trouble := found.trouble or (found.unsent and uploads.last(ledger.home).trouble):
        yield Result("warning", trouble, f"runs go on without it. Once it is mended, run {fix}")
    else:
        yield Result("ok", f"{ledger.bucket.place} answers")


def _disk(ledger: LocalLedger) -> Results:
    places = {"the ledger": ledger.home.path, "the scratch folder": disk.scratch_root()}
    places |= {"the shared store": shared} if (shared := ledger.home.shared_store()) else {}
    for name, folder in places.items():
        if not os.access(folder, os.W_OK | os.X_OK):
            fix = "mount it, or mend its mode"
            yield Result("failed", f"{name}, {folder}, cannot be written to", fix)
            continue
        free = shutil.disk_usage(folder).free
        said = f"{free / 2**30:.2f} GiB free for {name}"
        fix = f"free some space; `{ledger.command('gc', '--max-size', '1G')}` trims the kept bytes"
        if free > _LOW:
            yield Result("ok", said)
        else:
            yield Result("warning" if free > _FULL else "failed", said, fix)
    if option := disk.unsafe_mount_option(ledger.home.path):
        fix = "mount it without that, or let only one machine write to it"
        yield Result("warning", f"the ledger's file system is mounted with {option}", fix)


def _procedures(ledger: LocalLedger) -> Results:
    if not (file := config.locate(ledger.paths.config)):
        yield Result("ok", f"there is no {config.FILE_NAME} here")
        return
    names, faults = list(config.procedures("", file).values), []
    for name in names:
        try:
            config.load(name, file)
        except Problem as error:
            faults.append(Result("failed", clip(str(error), 600), f"edit {Path(file).name}"))
    yield from faults or [Result("ok", f"{count(len(names), 'procedure')} in {file}")]


def _tracer(ledger: LocalLedger) -> Results:
    if not (why := tracer.why_unavailable()):
        yield Result("ok", "runs can be traced")
        return
    fix = (
        "leave any debugger or tracer, and see that `sysctl kernel.yama.ptrace_scope` is 0 or 1. "
        "In a container, start it with `--cap-add SYS_PTRACE`"
    )
    yield Result(_if_needed(ledger, "trace"), f"runs cannot be traced: {why}", fix)


def _sandbox(ledger: LocalLedger) -> Results:
    if why := sandbox.why_unavailable():
        yield Result(_if_needed(ledger, "sandbox"), f"runs cannot be sandboxed: {why[0]}", why[1])
    else:
        yield Result("ok", "bubblewrap works")


def _if_needed(ledger: LocalLedger, key: str) -> Literal["warning", "failed"]:
    with suppress(Problem):
        every = config.procedures("", ledger.paths.config).values
        if any(getattr(config.load(name, ledger.paths.config), key) for name in every):
            return "failed"
    return "warning"


_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


class ExaminedJson(Json):
    name: str
    state: str
    message: str
    fix: str | None


class DoctorJson(Json):
    ok: bool
    checks: list[ExaminedJson]


def command() -> Reply:
    """Check the hooks, key, hub, daemon and disk, and say how to mend each.

    Exits 1 if a check fails. It changes nothing.

    Example: ledgerd doctor
    """
    found = examine(options.session())
    table: list[list[str | Styled]] = []
    for name, result in found:
        table.append([name, Styled(result.state, _COLOURS[result.state]), result.message])
        table += [["", "", f"next: {result.fix}"]] if result.fix else []
    ok = all(result.state != "failed" for _, result in found)
    checks = [ExaminedJson(name, *result) for name, result in found]
    return reply_of(int(not ok), DoctorJson(ok, checks), [Grid(table)])
