"""Projects in Git, and Python environments with made-up packages."""

import shutil
import sys


def git(box, *words, cwd=None, **options):
    who = ("-c", "user.name=alice", "-c", "user.email=alice@example.org")
    return box.git(*who, *words, cwd=cwd or box.path, **options)


def commit(box, cwd=None):
    if not ((cwd or box.path) / ".git").exists():
        git(box, "init", "--quiet", cwd=cwd)
    git(box, "add", "--all", "--", ".", ":!.ledger", cwd=cwd, code=None)
    git(box, "commit", "--quiet", "--allow-empty", "--message=work", cwd=cwd)
    return git(box, "rev-parse", "HEAD", cwd=cwd)


class Venv:
    def __init__(self, box):
        self.box, self.path = box, box.path / ".venv"
        box.sh(sys.executable, "-m", "venv", "--without-pip", self.path)
        (self.site,) = self.path.glob("lib/python*/site-packages")
        first, rest = box.env["PATH"].split(":", 1)
        box.env["PATH"] = f"{first}:{self.path}/bin:{rest}"

    def install(self, name, version, code):
        for old in self.site.glob(f"{name}-*.dist-info"):
            shutil.rmtree(old)
        info = self.site / f"{name}-{version}.dist-info"
        self.box.write(info / "METADATA", f"Name: {name}\nVersion: {version}\n")
        self.box.write(info / "RECORD", f"{name.lower()}_module.py,,\n")
        self.box.write(self.site / f"{name.lower()}_module.py", code)
        shutil.rmtree(self.site / "__pycache__", ignore_errors=True)

    def install_editable(self, folder):
        self.box.write(self.site / "editable.pth", f"{folder}\n")


def change(box, files, **options):
    """Commits these files, and removes those that are None."""
    for name, content in files.items():
        (box.path / name).unlink() if content is None else box.write(name, content, **options)
    return commit(box)


def snapshot(box):
    """All of the checkout, its index and its refs, with each file's time."""
    every = (path for path in box.path.rglob("*") if not path.is_relative_to(box.ledger))
    return {
        p: (p.lstat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in every if not p.is_dir()
    }


def whim(box, text):
    """Sets $WHIM, of which no trace knows, and returns the keys that pass it to a run."""
    box.env["WHIM"] = text
    return {"pass_env": ["WHIM"], "not_secret": ["WHIM"]}


def add(box, command, *more, name="p", **options):
    """`ledgerd add`, of a shell's line or of a list of words."""
    words = ["sh", "-c", command] if isinstance(command, str) else command
    return box.json("add", name, "--gap=0", *more, "--", *words, **options)
