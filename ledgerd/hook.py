"""What the shims in hooks/ run. The verdict is one word on stdout; the reason goes to stderr."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import visible
from ledgerd.host import home
from ledgerd.render.result import refusal_lines
from ledgerd.repo.git import Git
from ledgerd.repo.hub import Hub
from ledgerd.rules import history

Update = tuple[str, str | None, str | None]
"""A ref, where it was, and where it is to be."""


def main(hook: str, is_source: bool = False) -> int:
    """Judge the updates on stdin by the rules, or else by the gate. Return the exit code."""
    lines, passes = [], False
    try:
        updates = _updates(hook, os.fsdecode(sys.stdin.buffer.read()).split("\n"))
        if not is_source:
            _judge(hook, updates)
        passes = not is_source or _gate(updates)
    except Refusal as refusal:
        lines = refusal_lines(refusal)
    except (Problem, OSError) as error:
        lines = [f"refused, because it cannot be checked: {error}"]
    if lines:
        print("ledgerd:", "\n".join(map(visible, lines)), file=sys.stderr)
    print("admitted" if passes else "refused")
    return 0 if passes else 1


def _updates(hook: str, lines: Iterable[str]) -> Iterator[Update]:
    for line in filter(None, lines):
        if hook == "pre-receive":
            old, new, ref = line.split(" ")
        else:
            _, new, ref, old = line.rsplit(" ", 3)
        yield ref, old if old.strip("0") else None, new if new.strip("0") else None


def _gate(updates: Iterable[Update]) -> bool:
    # A ledger's own hooks do without all this.
    from ledgerd.commands.gate import Gate
    from ledgerd.ledger import LocalLedger, Paths
    from ledgerd.project.gate_settings import Needs
    from ledgerd.project.source_repo import SourceRepo
    from ledgerd.render.lines import emit

    gate, results = Gate(LocalLedger(Paths()), SourceRepo.around(Path.cwd(), as_hook=True)), []
    if not (gate.settings.refs or gate.guest):
        raise Problem("no ref has a procedure. Run `ledgerd hooks install --source`")
    for ref, old, new in updates:
        if gate.guest and ref == gate.guest.ref:
            gate.guest.check_push(old, new)
        elif new and gate.settings.needs(ref).procedures:
            results.append(gate.judge(new, Needs(), ref, old, title=f"ledgerd: {ref}"))
            emit(results[-1].lines, err=True)
    return all(results)


def _judge(hook: str, updates: Iterable[Update]) -> None:
    # Git runs a hook in the repository's top folder, or says where the repository is.
    folder = Path(os.environ.get("GIT_DIR", ".")).absolute()
    git = Git.open(home.repository_at(folder) or folder)
    git.require_whole_history()
    git.see_pushed_objects()
    hub = Hub(git)
    if hook == "pre-receive" and hub.address:
        advice = f"send your records there: `ledgerd sync {shlex.join(hub.address.words)}`"
        raise Refusal(Rule.HISTORY, "this ledger has a hub, so it takes no pushes", advice)
    root = hub.root if hook == "pre-receive" else None
    for ref, old, new in updates:
        history.check_update(git.objects, ref, old, new, root)
    if hook == "pre-receive":
        git.outwait_ref_locks()


if __name__ == "__main__":
    sys.exit(main(sys.argv[-1], "--source" in sys.argv))
