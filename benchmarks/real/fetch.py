"""Fetches a public project from a package registry, and makes a Git checkout of it."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

IDENTITY = ["-c", "user.name=projects", "-c", "user.email=projects@example.org"]


def must(*words, **how):
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **how)
    if done.returncode:
        raise RuntimeError(
            f"{' '.join(map(str, words))} failed:\n{(done.stdout + done.stderr)[-2000:]}"
        )
    return done.stdout


def install(packages):
    """Install those of Debian's packages that are missing."""
    state = ["dpkg-query", "--show", "--showformat=${Status}"]
    said = {one: subprocess.run([*state, one], capture_output=True).stdout for one in packages}
    missing = [one for one in packages if b"ok installed" not in said[one]]
    if missing:
        root = [] if os.geteuid() == 0 else ["sudo"]
        must(*root, "apt-get", "update", "-qq")
        must(*root, "apt-get", "install", "-qq", "--yes", "--no-install-recommends", *missing)


def _apt_with_sources(top):
    """Return options for an apt that has source packages, and leaves the system's lists alone."""
    options = {"Dir::State::lists": top / "lists", "Dir::Cache": top, "APT::Sandbox::User": "root"}
    options |= {"Dir::Etc::sourcelist": "/dev/null", "Dir::Etc::sourceparts": top / "parts"}
    words = [f"-o{name}={value}" for name, value in options.items()]
    if not (top / "done").exists():
        for name in ("lists/partial", "parts"):
            (top / name).mkdir(parents=True, exist_ok=True)
        text = Path("/etc/apt/sources.list.d/debian.sources").read_text()
        (top / "parts/debian.sources").write_text(re.sub("(?m)^Types:.*", "Types: deb-src", text))
        must("apt-get", *words, "update", "-qq")
        (top / "done").touch()
    return words


def _archive(source, top):
    registry, _, name = source.partition(":")
    folder = top / "downloads" / name
    folder.mkdir(parents=True, exist_ok=True)
    pattern = "*.orig.tar.*[zt2]" if registry == "debian" else "*gz"
    if not any(folder.glob(pattern)):
        if registry == "debian":
            apt = _apt_with_sources(top / "apt")
            must("apt-get", *apt, "source", "--download-only", name, cwd=folder)
        elif registry == "pypi":
            only = f"--no-binary={name.partition('=')[0]}"
            must(sys.executable, "-m", "pip", "download", "--no-deps", only, name, cwd=folder)
        else:
            must("npm", "pack", name, cwd=folder)
    return next(folder.glob(pattern))


def checkout(source, top, folder):
    """Make `folder` a repository whose one commit, with a tag, has the project's files."""
    if source.startswith("here:"):
        shutil.copytree(Path(__file__).parent / source.removeprefix("here:"), folder)
    else:
        unpacked = folder.with_name("unpacked")
        with tarfile.open(_archive(source, top)) as archive:
            archive.extractall(unpacked, filter="data")
        inside = list(unpacked.iterdir())
        (inside[0] if len(inside) == 1 else unpacked).rename(folder)
    # What only a source distribution has, and the project's own repository has not.
    for path in [
        *folder.glob("PKG-INFO"),
        *folder.glob("**/*.egg-info"),
        *folder.glob("**/_version.py"),
    ]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for words in (["init", "-q"], ["add", "-Af"], ["commit", "-qm", "Import"], ["tag", "v1.0"]):
        must("git", *IDENTITY, *words, cwd=folder)
