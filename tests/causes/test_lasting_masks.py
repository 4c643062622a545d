"""A mask that two runs suggest still holds at another time, in another folder, on another host."""

import os
import struct
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from box import need
from judging import agree, drafted, groups

from ledgerd.formats.sets import SET_1, SETS

LATER = ("+1 hour", "+13 hours", "+40 days", "+190 days", "+400 days")
START = datetime(2026, 12, 29, 10, 0, 1, 500, ZoneInfo("Europe/Berlin"))
JOINED = ["#{}\nscore 5\n", "/*{}*/ score 5\n", "v1-{} score 5\n", "built@{} score 5\n"]
HOST = os.uname().nodename


def assert_lasts(first, second, *later, decoders=SETS[-1]):
    first, second, *later = (
        x.encode() if isinstance(x, str) else x for x in (first, second, *later)
    )
    masks = drafted(groups(first, second, decoders=decoders))
    for other in (second, *later):
        assert agree(first, other, masks, decoders=decoders), (masks, other)
    return masks


@pytest.mark.parametrize(
    "form",
    [
        "%c",
        "%a %b %e %H:%M:%S %Z %Y",
        "%Y-%m-%dT%H:%M:%S.%f%z",
        "%Y-%m-%d %H:%M:%S %Z",
        "%Y-%m-%d %H:%M:%S %z",
        "%a, %d %b %Y %H:%M:%S %z",
        "%A, %B %-d, %Y at %-I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p %Z",
        "%d-%b-%Y %H:%M:%S",
        "%H:%M:%S on %d %B %Y",
        "%H:%M:%S %b %e %Y",
        "%Y%m%d-%H%M%S",
        "%s",
    ],
)
@pytest.mark.parametrize("line", ["{} GET score 5\n", "built {} with score 5\n", *JOINED])
def test_a_date_in_a_line(form, line):
    steps = [0, 2, 3600, 13 * 3600, *(86400 * days for days in (4, 40, 130, 190, 400))]
    first, *rest = (line.format((START + timedelta(seconds=n)).strftime(form)) for n in steps)
    masks = assert_lasts(first, *rest)
    assert not agree(first.encode(), first.replace("score 5", "score 6").encode(), masks)


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("took {} in all", ["1.2ms", "1.3ms", "980µs", "2s", "1m2.5s"]),
        ("took {} seconds", ["0.0012", "0.0013", "9.5e-05", "12"]),
        ("in {}/work/a", ["/tmp/ledgerd-aaaaaaaa", "/tmp/ledgerd-bbbbbbb1", "/s/u/ledgerd-fixed"]),
        ("in {}/m.py", ["/tmp/tmpk3j9x0qa", "/tmp/tmp7bqw1mzp", "/scratch/u/tmp_0abcdef"]),
        ("from {}.o", ["/tmp/ccab12cd", "/tmp/ccab34cd", "/var/tmp/ccXYZxyz"]),
        ("built on {}", [HOST, "node2", "login-3.example.org"]),
        ("on {} ok", [f"{HOST} 12", f"{HOST} 13", "node-2 1400"]),
    ],
)
def test_a_field_in_a_line(line, values):
    assert_lasts(*(line.format(value) + "\n" for value in values))


@pytest.mark.parametrize(("form", "unit"), [("<I", 1), (">I", 1), ("<Q", 10**3), ("<Q", 10**9)])
def test_a_unix_time_among_bytes(form, unit):
    now = int(time.time()) & ~0xFF
    steps = (0, 2, 3600, 400 * 86400)
    assert_lasts(*(b"\0\1\2" + struct.pack(form, (now + n) * unit) + b"\0\7" for n in steps))


def test_digits_among_bytes():
    stamps = (1767607201, 1767607203, 1767610803, 1802167203)
    assert_lasts(*(b"\0\1name/   %d  0  \n\0" % stamp for stamp in stamps), decoders=SET_1)


@pytest.mark.parametrize(
    "script",
    [
        "tar czf out f",
        "zip -q out.zip f; mv out.zip out",
        "ar rcU out f",
        "echo 'char *at = __DATE__ \" \" __TIME__;' | gcc -xc -c -o out -",
        "echo 1 > m.py; touch -r f m.py; python -m compileall -qb m.py; mv m.pyc out",
        'echo "$(date) in $PWD" > out',
    ],
)
def test_what_real_tools_write(empty, script):
    need("faketime", "gcc", "zip")

    def made(when, folder):
        (place := empty.outside / folder).mkdir(parents=True)
        whole = f'echo hi > f; touch -d "$(date)" f; {script}'
        empty.sh("faketime", when, "sh", "-ec", whole, cwd=place, env={"NO_FAKE_STAT": "1"})
        return (place / "out").read_bytes()

    pair = made("+0 seconds", "ledgerd-aaaaaaaa"), made("+4 seconds", "ledgerd-bbbbbbbb")
    assert_lasts(*pair, *(made(when, f"deep/ledgerd-cccccc0{n}") for n, when in enumerate(LATER)))


def test_no_mask_is_offered_where_a_longer_path_would_move_the_rest(empty):
    need("gcc")
    empty.write("m.c", "int main(void) { return 0; }")
    said = empty.json("check", "--gap=0", "-o", "a.out", "--", "gcc", "-g", "m.c", code=1)
    assert {one["cause"] for one in said["groups"]} == {"folder"}
    assert not any(one["masks"] for one in said["groups"])


def test_a_long_list_of_masks_is_not_printed(empty):
    script = 'for key in a b c d e f g h i j k l; do echo "$key = $(date +%s%N)"; done'
    said = empty.cli(
        "check", "--gap=0", "--", "sh", "-c", f"(echo [s]; {script}) > a", code=1
    ).stdout
    assert "It would take 12 masks" in said
