"""`doctor`: looks over what a host needs, and says how to mend each thing."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.actions import uploads
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count
from ledgerd.commands import options
from ledgerd.commands.policy import policy_warnings
from ledgerd.host import keys, queue, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.queries.view import backlog
from ledgerd.records import sshsig
from ledgerd.records.ids import README_FILE
from ledgerd.render.lines import Grid, Styled
from ledgerd.render.result import Result
from ledgerd.repo import audit, hooks, hub, writer
from ledgerd.repo.audit import RecordsLost
from ledgerd.repo.git import Damaged, Git, ask_git
from ledgerd.repo.hub import OWN_REFS, Hub
from ledgerd.repo.remote import Remote
from ledgerd.runner import sandbox
from ledgerd.system import CAN_TRACE, NO_TRACER, disk, programs
from ledgerd.system.git import has_git, run_git

_LEAST_GIT = (2, 36)
_LOW, _FULL = 1 << 30, 16 << 20
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


class ExamInfo(Struct):
    state: str
    message: str
    fix: str | None = None
    name: str = ""


class DoctorResult(Result):
    checks: list[ExamInfo]


_Exams = Iterator[ExamInfo]
_ok, _warning, _failed = (partial(ExamInfo, state) for state in _COLOURS)


def command() -> DoctorResult:
    """Check the hooks, key, hub, daemon and disk, and say how to mend each.

    Exits 1 if a check fails. It changes nothing.

    Example: ledgerd doctor
    """
    ledger = options.ledger()
    _ = ledger.home  # Without a ledger there is nothing to look over.
    checks: list[ExamInfo] = []
    for name, examine in _EXAMS.items():
        try:
            with ledger.progress.working(f"checking the {name}"):
                found = list(examine(ledger))
        except (Refusal, Problem, OSError) as error:
            if any((one.name, one.state) == ("ledger", "failed") for one in checks):
                found = [_warning("not checked", "mend the ledger first")]
            else:
                found = [_failure(ledger, error)]
        checks += [structs.replace(one, name=name) for one in found]
    table: list[list[str | Styled]] = []
    for one in checks:
        table.append([one.name, Styled(one.state, _COLOURS[one.state]), one.message])
        if one.fix:
            table.append(["", "", f"next: {one.fix}"])
    has_failed = any(one.state == "failed" for one in checks)
    return DoctorResult(checks, code=int(has_failed), lines=[Grid(table)])


def _failure(ledger: LocalLedger, error: Exception) -> ExamInfo:
    mend = f"run `{ledger.command('mend')}`"
    if isinstance(error, Damaged):
        return _failed(error.cause, mend)
    if isinstance(error, RecordsLost) and not ledger.git.work_tree:
        return _failed(str(error), mend)
    if isinstance(error, Refusal):
        return _failed(f"{error} ({error.commit})", error.advice)
    return _failed(str(error))


def _git(_: LocalLedger) -> _Exams:
    if not has_git():
        yield _failed("there is no git on PATH", "install Git")
        return
    said = run_git("version").answer or ""
    if tuple(map(int, re.findall("[0-9]+", said)[:2])) >= _LEAST_GIT:
        yield _ok(said)
    else:
        yield _warning(said, "upgrade to Git 2.36 or later, which flushes refs to disk")


def _ledger(ledger: LocalLedger) -> _Exams:
    git = Git.open(ledger.home.path, heals=False)
    upstream = Hub(git)
    if upstream.root and not (git.refs() or upstream.url or audit.noted_tips(git)):
        yield _warning("this hub is empty", "run `ledgerd sync URL` on a host")
        return
    audit.check_no_replacements(git)
    state = audit.replay_all(git)  # Only reading every object shows that each can be read.
    state.read((README_FILE,))  # No rule does.
    if has_git() and ask_git(git.path, "symbolic-ref", "HEAD") is None and not git.work_tree:
        raise Damaged(f"Git cannot read {git.path}/HEAD")
    for ref in git.refs():
        if ref.startswith(OWN_REFS):
            hub.find_fork(git.objects, state.commit, git.target(ref))
    yield _ok(f"{ledger.home.path} holds every rule up to {state.commit[:12]}")
    if audit.signers_path_is_stale(git):
        said = "it was moved, and Git looks for its signers where it was"
        yield _warning(said, f"run `{ledger.command('mend')}`")
    yield from map(_warning, policy_warnings(state.policy))


def _hooks(ledger: LocalLedger) -> _Exams:
    faults = list(hooks.faults(ledger.git))
    state = "warning" if ledger.git.work_tree else "failed"
    for fault in faults:
        force = ["--force"] if fault.needs_force else []
        fix = f"run `{ledger.command('hooks', 'install', *force)}`"
        yield ExamInfo(state, fault.message, fix) if fault.is_sure else _warning(fault.message)
    if not faults:
        yield _ok("both are installed, and refuse a bad push")


def _key(ledger: LocalLedger) -> _Exams:
    if not (ledger.paths.key or (ledger.home.path / "host.toml").exists()):
        if ledger.git.work_tree or (Hub(ledger.git).root and not Hub(ledger.git).url):
            yield _ok("none: this copy is a hub, or is only read")
        else:
            where = f"{ledger.home.path}/host.toml"
            fix = f"to record here, write a `name` and a `key` path in {where}"
            yield _warning("this copy has no key", fix)
        return
    file = ledger.paths.key or ledger.home.host().key
    public, policy = keys.public_of(file), ledger.state().policy
    name = writer.enrolled_name(policy, public)
    if not name:
        line = writer.enrol_line("NAME" if ledger.paths.key else ledger.home.host().name, public)
        yield _failed(f"{file} is not enrolled", f"an admin runs `{line}`; then sync both")
    elif policy.signers[name].state != "active":
        yield _failed(f"{name} is {policy.signers[name].state}", "enrol a new key under a new name")
    else:
        yield _ok(f"{name} ({', '.join(policy.signers[name].roles)}), {sshsig.fingerprint(public)}")
    if file.suffix != ".pub" and (cure := disk.how_to_make_private(file)):
        yield _warning("others may read it", f"run `{programs.as_typed(cure)}`")
    try:
        keys.load(file)
    except Problem as error:
        yield _warning("it cannot sign unattended, as the daemon must", str(error))


def _hub(ledger: LocalLedger) -> _Exams:
    upstream = Hub(ledger.git)
    found = backlog(ledger, ledger.state()) if upstream.url else None
    if not found:
        fix = f"run `{ledger.command('sync', 'URL')}`"
        yield _failed("its address is lost", fix) if upstream.tip else _ok("none")
        return
    sync = f"run `{ledger.command('sync')}`"
    try:
        Remote(ledger.git, found.address, attended=False).look()
    except (Problem, Refusal) as error:
        url = shlex.quote(found.address.words[0])
        fix = f"see that `git ls-remote {url}` works without a prompt"
        yield _failed(str(error), f"{fix}; if it has moved, run `ledgerd sync NEW-URL`")
    else:
        yield _ok(f"{found.address} answers")
    if found.contact.stopped:
        yield _failed(f"syncing has stopped: {found.contact.trouble}", f"{sync} for the steps")
    waiting = len(found.unpushed) + len(found.held)
    if waiting:
        yield _warning(f"it has not got {count(waiting, 'record')} of this host", sync)


def _daemon(ledger: LocalLedger) -> _Exams:
    waiting = sum(job.state == "queued" for job in queue.list_jobs(ledger.home))
    up = state_files.running_daemon(ledger.home)
    if up and up.trouble:
        yield _failed(f"it cannot commit: {up.trouble}", "mend that; it tries again itself")
    elif up:
        yield _ok(f"pid {up.pid} on {up.host}, since {up.since[:19]}Z")
    elif waiting:
        start, install = ledger.command("daemon"), ledger.command("service", "install")
        fix = f"start `{start}`, or run `{install}`"
        yield _warning(f"not running, and the queue has {count(waiting, 'job')}", fix)
    else:
        yield _ok("not running, and nothing needs it")


def _spool(ledger: LocalLedger) -> _Exams:
    spool = ledger.home.spool
    waiting, parked = spool.pending(), spool.parked_files()
    if waiting:
        fix = f"run `{ledger.command('flush')}`"
        yield _warning(f"{count(len(waiting), 'run')} not yet in the ledger", fix)
    if parked:
        fix = f"read each .why file in {spool.parked}, then delete the two"
        yield _warning(f"{count(len(parked), 'file')} parked", fix)
    if not (waiting or parked):
        yield _ok("empty")


def _bucket(ledger: LocalLedger) -> _Exams:
    if not ledger.bucket:
        return
    found, fix = uploads.look(ledger, ledger.bucket), f"`{ledger.command('store', '--upload')}`"
    trouble = found.trouble or (uploads.last(ledger.home).trouble if found.unsent else None)
    if trouble:
        yield _warning(trouble, f"runs go on without it. Once it is mended, run {fix}")
    else:
        yield _ok(f"{ledger.bucket.place} answers")


def _disk(ledger: LocalLedger) -> _Exams:
    places = {"the ledger": ledger.home.path, "the scratch folder": disk.scratch_root()}
    shared = ledger.home.shared_store()
    if shared:
        places["the shared store"] = shared
    for name, folder in places.items():
        if not os.access(folder, os.W_OK | os.X_OK):
            yield _failed(f"{name}, {folder}, cannot be written to", "mount it, or mend its mode")
            continue
        free = shutil.disk_usage(folder).free
        said = f"{free / 2**30:.2f} GiB free for {name}"
        fix = f"free some space; `{ledger.command('gc', '--max-size', '1G')}` trims the kept bytes"
        if free > _LOW:
            yield _ok(said)
        else:
            yield ExamInfo("warning" if free > _FULL else "failed", said, fix)
    option = disk.unsafe_mount_option(ledger.home.path)
    if option:
        fix = "mount it without that, or let only one machine write to it"
        yield _warning(f"the ledger's file system is mounted with {option}", fix)


def _procedures(ledger: LocalLedger) -> _Exams:
    file = config.locate(ledger.paths.config)
    if not file:
        yield _ok(f"there is no {config.FILE_NAME} here")
        return
    names, faults = list(config.procedures("", file).values), []
    for name in names:
        try:
            config.load(name, file)
        except Problem as error:
            faults.append(_failed(clip(str(error), 600), f"edit {Path(file).name}"))
    yield from faults or [_ok(f"{count(len(names), 'procedure')} in {file}")]


def _tracer(ledger: LocalLedger) -> _Exams:
    if not CAN_TRACE:
        yield _warning(f"{NO_TRACER}, so no row from here shows that its inputs are complete")
        return
    from ledgerd.system.tracing import tracer

    why = tracer.why_unavailable()
    if why:
        fix = (
            "leave any debugger or tracer, and see that `sysctl kernel.yama.ptrace_scope` is 0 or "
            "1. In a container, start it with `--cap-add SYS_PTRACE`"
        )
        said = f"runs cannot be traced, so the gate refuses the rows that are made here: {why}"
        yield ExamInfo(_if_needed(ledger, "is_traced"), said, fix)
    else:
        yield _ok("runs can be traced")


def _sandbox(ledger: LocalLedger) -> _Exams:
    why = sandbox.why_unavailable()
    if why:
        yield ExamInfo(_if_needed(ledger, "sandbox"), f"runs cannot be sandboxed: {why[0]}", why[1])
    else:
        yield _ok("bubblewrap works")


def _if_needed(ledger: LocalLedger, key: str) -> str:
    """Return "failed" if this holds of a procedure, and otherwise "warning"."""
    with suppress(Problem):  # The exam of the procedures reports that.
        every = config.procedures("", ledger.paths.config).values
        if any(getattr(config.load(name, ledger.paths.config), key) for name in every):
            return "failed"
    return "warning"


_EXAMS: dict[str, Callable[[LocalLedger], _Exams]] = {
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
