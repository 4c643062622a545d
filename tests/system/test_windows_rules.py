"""What Wine does otherwise than Windows, held to Microsoft's documentation with stand-ins."""

import os

import pytest

from ledgerd.system.windows import rules

YEAR_2001 = 126_227_808_000_000_000


def test_the_time_of_change_replaces_that_of_creation(tmp_path):
    (tmp_path / "Game.exe").touch(0o755)
    found = os.stat(tmp_path / "Game.exe")
    changed = rules.as_posix_status(found, YEAR_2001)
    assert (changed.st_ctime_ns, changed.st_ctime) == (978_307_200 * 10**9, 978_307_200)
    assert (changed.st_mtime_ns, changed.st_ino) == (found.st_mtime_ns, found.st_ino)
    assert not changed.st_mode & 0o111 and rules.as_program(changed).st_mode & 0o100
    assert rules.as_posix_status(found, 0).st_ctime_ns == found.st_mtime_ns, "as on FAT"


def test_the_locked_byte_is_past_any_file():
    assert 8 << 50 < rules.LOCKED_BYTE < 1 << 63, "NTFS's largest is 8 PiB"


@pytest.mark.parametrize(
    "name", ["a:b", "a?", "x/nul", "Con.txt", "COM1/x", "dot.", "a /b", "a\\b"]
)
def test_a_name_that_windows_would_change(name):
    assert rules.cannot_hold(name)


@pytest.mark.parametrize(
    "name", [".", "..", "../a", ".git/x", "console", "com10", "a b.c", "nulls/x"]
)
def test_a_name_that_it_holds(name):
    assert not rules.cannot_hold(name)


def test_a_program_is_sought_in_the_order_of_pathext():
    assert rules.spellings("npm", {"PATHEXT": ".EXE;.JS;.CMD"}) == ["npm.exe", "npm.cmd"]
    assert rules.spellings("Game.EXE", {}) == ["Game.EXE"]
    assert rules.spellings("python3.12", {"PATHEXT": ".EXE"}) == ["python3.12.exe"]


@pytest.mark.parametrize("value", ["a&b", "%PATH%", 'a"b', "a\nb", "!x!", "a^b"])
def test_only_cmd_reads_a_value_again(value):
    for start in (["C:\\x\\npm.CMD"], ["cmd.exe", "/c", "echo"]):
        assert [*rules.parsed_again([*start, f"--x={value}"], [value, "a b"])] == [value]
    assert not [*rules.parsed_again(["game.exe", value], [value])]
