"""Makes a frozen ledger with the real commands: `python tests/support/freeze.py NAME`.

NAME is `format-N` for a new ledger of the newest format, or `format-M-to-N` for an older frozen one
that is raised to it. It never replaces one. A test that fails on an old ledger has found a break.
"""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
import tarfile
from itertools import cycle
from pathlib import Path

from box import BIN, PROJECT, Box
from cryptography.hazmat.primitives import serialization
from forge import new_key
from judging import zstd
from memory import KEYS
from set_2 import SAMPLES
from specimens import TEMPLATES

from ledgerd.records.model import FORMAT
from ledgerd.system.disk import remove_tree

FOLDER = PROJECT / "tests/frozen"
TOP = Path("/tmp/ledgerd-frozen")
"""Jobs and captures hold absolute paths, so a test puts its own folder in the place of this."""


def write_key(box):
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH)
    box.write(box.key, KEYS["alice"].private_bytes(*form, serialization.NoEncryption()), 0o600)


def deep_counts(verified):
    assert verified["deep"]["timed_out"] == 0
    return {key: verified["deep"][key] for key in ("recomputed", "not_kept")}


def answers(box):
    """What may never change, though keys may be added beside it."""
    verified, status = box.json("verify", "--deep"), box.json("status", code=None)
    return {
        **{key: verified[key] for key in ("root", "tip", "commits")},
        "deep": deep_counts(verified),
        "standings": {
            one["id"]: one["standing"]
            for kind in ("rows", "outcome_sets", "findings")
            for one in status[kind]
        },
        "waiting": [status["spooled"], len(status["parked"]), len(status["captures"])],
        "jobs": [job["state"] for job in box.jobs()],
    }


def _formats(box):
    packs = cycle([bytes, gzip.compress, lzma.compress, bz2.compress, zstd])
    masks, outputs = {}, {}
    for number, ((_, make, mask), pack) in enumerate(zip(TEMPLATES, packs, strict=False)):
        box.write(f"samples/{number}", pack(make(1, 5)))
        outputs[f"o{number}"], masks[f"o{number}:{mask}"] = f"made/{number}", "a clock"
    box.declare("cp -r samples made", "formats", inputs=["samples"], outputs=outputs, masks=masks)
    box.declare(
        'mkdir -p d/e; echo "é {n}" > "d/a b"; ln -s e d/l; seq 3 > x.1; date; echo reach {n}',
        "shapes",
        params={"n": "1"},
        exit="any",
        outputs={
            "folder": "d",
            "files": ["x.*"],
            "log": {"from": "stdout"},
            "reach": {"from": "stdout", "pattern": r"reach (\d+)"},
        },
        masks={"log:/*": {"pattern": "{time}", "why": "the clock"}},
        instruments={"trace": {"env": {"TRACE": "1"}, "must_agree": True}},
    )
    box.write("in.json", '{"turn": 1, "units": [2, 1], "gold": 3}')
    box.declare(
        "sed s/1,/2,/ in.json",
        "turn",
        inputs=["in.json"],
        masks={"/units": {"unordered": True, "why": "a set"}},
        against={"stdout": {"input": "in.json", "/turn": {"add": 1, "why": "one turn"}}},
    )
    box.certify("formats")
    box.certify("turn", "--fact", "note=a fact")
    box.cli("compare", "shapes", "--set", "n=2", "--gap=0")
    box.cli("run", "shapes", "--instrument", "trace")
    box.declare("echo natural", "natural")
    box.declare("echo natural", "pinned", pinned_to=box.run("natural")["id"])
    box.certify("pinned")


def _dissent(box):
    def runs(name, *texts):
        box.declare(f"{box.steer('')} # {name}", name)
        return [(box.steer(text), box.run(name))[1]["id"] for text in texts]

    for name in ("contested", "excused", "withdrawn"):
        runs(name, "a")
        row, (other,) = box.certify(name)["row"], runs(name, "b")
        if name != "contested":
            words = ("set-aside", other) if name == "excused" else ("withdraw", row)
            box.cli(*words, "--why", "a reason\nof two lines, with \u202e in it")
    runs("two", *"aabb")
    box.cli("outcomes", "two", "--gap=0")
    runs("masked", "same\n1\n", "same\n2\n")
    box.declare(
        f"{box.steer('same' + chr(10) + '3' + chr(10))} # masked", "masked", masks={"/1": "x"}
    )
    box.certify("masked")
    box.declare("exit 3", "fails")
    box.run("fails", code=1)
    box.declare(["no-such-program"], "void")
    box.run("void", code=2)


def _options(box):
    """The keys of a procedure that the others leave out."""
    box.write("save.json", '{"turn": 1, "state": 4, "gold": 1.5}')
    box.write("dump.sh", 'echo "{\\"size\\": $(wc -c < "$1")}"\n', 0o755)
    box.write("linked.txt", "linked\n")
    wal = "'PRAGMA journal_mode=WAL' '.dbconfig no_ckpt_on_close on' 'CREATE TABLE t(a)'"
    changes = {
        "/state": {"from": 4, "to": 0, "count": 1, "why": "reset"},
        "/gold": {"add": 1, "within": 0.1, "why": "interest"},
    }
    box.declare(
        f"sed 's/4/0/; s/1.5/2.5/' > after; cp dump.sh tool; sqlite3 db {wal} > /dev/null",
        "options",
        inputs=["{save}", "dump.sh", {"path": "linked.txt", "link": True}],
        stdin="{save}",
        env={"LEVEL": "1"},
        pass_env=["HOME_TOWN"],
        versions=[["echo", "version 1"]],
        workdir="fixed",
        fail_on="ERROR",
        facts={"turn": "save:/turn"},
        outputs={
            "after": "after",
            "tool": {"path": "tool", "decode": ["sh", "dump.sh", "{}"]},
            "db": {"path": "db", "decode": "auto"},
            "perhaps": {"path": "absent", "optional": True},
        },
        against={"after": {"input": "save", **changes}},
        instruments={"slow": {"run": "true"}},
    )
    box.certify("options", "save=save.json")
    box.run("options", "save=save.json", "--instrument", "slow", code=1)
    box.declare("echo a > a", "half", outputs=["a", "b"])
    box.run("half", code=1)
    box.declare("echo a warning", "warns")
    box.cli("check", "warns", "--factor", "umask", "--gap=0")
    box.declare("echo a warning", "warns", fail_on="warning")
    box.cli("rejudge", "warns", code=None)


def _claims(box):
    box.declare(f"{box.steer('a')} # aside", "aside")
    box.cli("set-aside", box.run("aside")["id"], "--why", "a reason")
    box.steer("b")
    box.certify("aside")
    box.declare(f"{box.steer('')} # ids", "ids", relabel={"ids": ["/*"]})
    for text in ("[1, 2]", "[1, 2]", "[2, 1]", "[2, 1]"):
        box.steer(text)
        box.run("ids")
    box.cli("outcomes", "ids", "--gap=0", "--why", "a race for IDs")
    box.declare("echo {x}", "held", pinned_to=box.run("natural")["id"])
    box.certify("held", "x=natural")
    box.certify("held", "x=other")
    box.daemon()
    box.cli("submit", "natural")
    box.ended_jobs()
    box.stop_daemons()
    remove_tree(box.ledger / "queue")
    file = box.path / "ledgerd.toml"
    file.write_text(file.read_text() + _CAPTURE.replace("by-hand", "clicked"))
    box.cli("begin", "clicked", "--watch", str(box.outside))
    box.cli("abort", code=None)


def _commit(box):
    box.git("add", "--all", cwd=box.path)
    box.git("-c", "user.name=alice", "-c", "user.email=alice", "commit", "-qm", "x", cwd=box.path)


def _what_ran(box):
    """Each field that format 2 adds for source, traces, packages and the sandbox."""
    box.git("init", "--quiet", cwd=box.path)
    box.write(".gitignore", ".ledger\n*.ignored\n")
    for name in ("data.ignored", "helper.txt", "stray.ignored"):
        box.write(name, f"{name}\n")
    box.write("step/ledgerd.toml", '[procedures.inner]\nrun = "echo inner"\nroute = "fresh"\n')
    reach = "cat data.ignored {root}/helper.txt {root}/stray.ignored; echo > {root}/out.ignored"
    knock = "bash -c ': > /dev/udp/127.0.0.1/9'"
    box.declare(f"{reach}; {knock}", "traced", inputs=["data.ignored"], trace=True)
    box.declare("cat {root}/many.ignored/* | wc -l", "reads-much", trace=True)
    for number in range(120):
        box.write(f"many.ignored/{number}", "x\n")
    box.declare("perl -e 'chroot q(/); print 1'", "chroot", trace=True)
    box.declare("echo boxed", "boxed", sandbox=True, reads=["/etc/hosts"])
    box.declare("echo packaged", "packaged", packages=["deb:dash"])
    _commit(box)
    for name in ("traced", "reads-much", "chroot", "packaged"):
        box.certify(name)
    box.certify("inner", cwd=box.path / "step")
    box.certify("packaged", "--again", "--rev", "HEAD")
    _shadow(box)
    box.cli("policy", "set", "require=traced,sandboxed,committed,exact")
    box.certify("boxed")
    box.cli("policy", "set", "require=none")


def _shadow(box):
    box.declare(f"cat {box.path}/helper.txt", "shadowed", inputs=["helper.txt"], trace=True)
    _commit(box)
    box.write("helper.txt", "edited\n")
    box.certify("shadowed", "--rev", "HEAD", code=2)
    box.git("checkout", "helper.txt", cwd=box.path)


def _set_2(box):
    """Its new decoders, tolerances, and a pack of kept bytes."""
    for file in SAMPLES.glob("*.*"):
        if file.suffix not in (".py", ".h5", ".nc"):  # The newest Python may have no h5py.
            box.write(f"real/{file.name}", file.read_bytes())
    outputs = {"all": {"path": "copy", "decode": "auto"}}
    box.declare("cp -r real copy", "real", inputs=["real"], outputs=outputs)
    box.declare("mkdir d; for n in $(seq 300); do echo $n > d/$n; done", "many", outputs=["d"])
    box.declare("echo 1; echo 2", "set-1", masks={"/0": "a test"})
    for name in ("real", "many", "set-1"):
        box.certify(name)
    near = {"/**": {"rtol": 1e-3, "atol": 1e-9, "why": "the order of sums"}}
    wobble = "echo loss 1.0000$(od -An -N2 -tu2 /dev/urandom | tr -d ' ')1"
    box.declare(f"{wobble} # {{x}}", "near", params={"x": "a"}, masks=near)
    row = box.certify("near")["row"]
    box.cli("compare", "near", "--set", "x=b", "--gap=0")
    box.declare(f"{wobble} # pinned", "near-pinned", masks=near, pinned_to=row)
    box.certify("near-pinned")


def _across_formats(box):
    """New runs support one old row, and contest another."""
    box.cli("policy", "set", f"format={FORMAT}")
    box.cli("abort", code=None)
    box.run("formats")
    box.declare(f"{box.steer('c')} # excused", "excused")
    box.run("excused")


def thaw(box, name):
    """Unpacks a frozen project into the box."""
    box.sh("tar", "-xf", str(FOLDER / f"{name}.tar.xz"), "--no-same-owner")
    for file in (box.ledger / "host.toml", box.ledger / "config", *box.ledger.rglob("*.json")):
        file.write_text(file.read_text().replace(str(TOP), str(box.top)))
    write_key(box)


def _signers(box):
    for name, change in (("rsa", "retire"), ("ecdsa", "revoke")):
        key = new_key(box, name, "-t", name)
        box.cli("signer", "add", name, " ".join(Path(f"{key}.pub").read_text().split()[:2]))
        box.declare(f"echo {name}", name)
        box.certify(name, "--key", str(key))
        box.cli("signer", change, name, "--why", "a reason", code=None)
    box.cli("policy", "set", "max_masked_percent=80")
    box.cli("import", str(box.write("SUMS", f"{'ab' * 32}  old.bin\n")))


def _unfinished(box):
    box.cli("submit", "natural")
    box.cli("submit", "natural")
    box.cli("queue", "cancel", "1")
    box.write("ledgerd.toml", (box.path / "ledgerd.toml").read_text() + _CAPTURE)
    box.cli("begin", "by-hand", "--watch", str(box.outside))
    for pid in box.processes():
        os.kill(pid, 9)
    box.write(".ledger/spool/ready/junk", "junk")
    last = box.run("natural")["id"]
    box.spool_copies(last, 1)


_CAPTURE = '\n[procedures.by-hand]\nsteps = ["Save"]\nroute = "load"\noutputs = ["save"]\n'


def main(name):
    if (target := FOLDER / f"{name}.tar.xz").exists():
        sys.exit(f"{target} is frozen.")
    TOP.mkdir()
    box = Box(TOP)
    (TOP / "bin").symlink_to(BIN)
    box.env["PATH"] = f"{TOP}/bin:/usr/bin:/bin"
    try:
        if (older := name.removesuffix(f"-to-{FORMAT}")) != name:
            thaw(box, older)
            steps = [_across_formats, _set_2, _what_ran]
        else:
            write_key(box)
            box.init()
            steps = [
                _formats,
                _dissent,
                _options,
                _claims,
                _set_2,
                _what_ran,
                _signers,
                _unfinished,
            ]
        for step in steps:
            step(box)
        remove_tree(box.path / ".git")
        box.git("repack", "-adq")
        remove_tree(box.ledger / "hooks")  # They name this machine's Python.
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:xz") as archive:
            archive.add(box.path, ".")
        (FOLDER / f"{name}.json").write_text(json.dumps(answers(box), indent=1) + "\n")
        target.write_bytes(packed.getvalue())
    finally:
        remove_tree(TOP)


if __name__ == "__main__":
    main(sys.argv[1])
