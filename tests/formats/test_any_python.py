"""Decoder set 1 gives the digests that it gave under Python 3.11, whichever Python runs it."""

import json
import lzma
import sys

import oddities
import pytest
from box import PROJECT
from tools import newest


def fingerprints(box, python, files):
    listing = box.write("files", "".join(f"{text}\n" for text in files))
    return box.sh(python, oddities.__file__, listing).stdout.split()


@pytest.mark.parametrize("python", ["this", "newest"])
def test_those_that_the_first_release_gave(empty, python):
    known = json.loads(lzma.decompress((PROJECT / "tests/samples/odd-files.json.xz").read_bytes()))
    files, wanted = zip(*known, strict=True)
    python = sys.executable if python == "this" else newest("python")
    assert fingerprints(empty, python, files) == list(wanted)


def test_both_pythons_agree_on_further_files(empty, rounds):
    files = [data.hex() for data in oddities.made(len(rounds) // 10)]
    assert fingerprints(empty, newest("python"), files) == fingerprints(
        empty, sys.executable, files
    )
