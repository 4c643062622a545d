"""Starting the `git` command."""

from pathlib import Path

import pytest

from ledgerd.base.errors import Problem
from ledgerd.system.git import NoGit, run_git, run_git_remote, stream_git

BLOB_OF_X = "c1b0730e0133447badcfd47fd144e254807b06e1"


def test_input_is_bytes_or_a_file(tmp_path: Path) -> None:
    (tmp_path / "x").write_bytes(b"x")
    for stdin in (b"x", tmp_path / "x"):
        assert run_git("hash-object", "--stdin", cwd=tmp_path, stdin=stdin).answer == BLOB_OF_X


def test_a_failure_has_a_complaint_and_no_answer() -> None:
    done = run_git("no-such-command")
    assert done.answer is None
    assert "no-such-command" in done.complaint


def test_a_missing_git_is_told_from_a_missing_folder(tmp_path: Path) -> None:
    with pytest.raises(NoGit):
        run_git("version", env={"PATH": str(tmp_path)})
    with pytest.raises(FileNotFoundError):
        run_git("version", cwd=tmp_path / "gone")


def test_limits_reach_git() -> None:
    asked = "alias.n=!ulimit -t; ulimit -d"
    assert run_git("-c", asked, "n", limits=(100, 1 << 30)).answer == f"100\n{1 << 20}"


def test_a_stream_raises_once_git_has_failed() -> None:
    with stream_git("hash-object", "--stdin", stdin=b"x", failure="failed") as out:
        assert out.read().decode().strip() == BLOB_OF_X
    with pytest.raises(Problem, match="failed"), stream_git("nothing", failure="failed") as out:
        out.read()


def test_an_unattended_command_is_ended_in_time() -> None:
    done = run_git_remote("-c", "alias.n=!sleep 60", "n", unattended_seconds=1)
    assert (done.returncode, done.complaint) == (1, "no answer in 1 s")
