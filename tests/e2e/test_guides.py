"""The guides, followed from top to bottom as a new user would.

All the `sh` blocks of a guide run in one shell. A command must exit 0, unless its line ends in
`# exits N`. Each line of a `text` block must be one that the `sh` block before it printed, apart
from spacing, IDs and times. In a quoted line, `...` stands for any text.
"""

import re
import shutil

import pytest
from box import PROJECT, need
from tools import use_git_3_defaults

GUIDES = sorted(PROJECT.glob("docs/guides/*.md"))
NEEDS = {"build": ("gcc", "tar"), "game": ("cc",)}
FETCHED = PROJECT / ".venv/toolchains"
BETWEEN_BLOCKS = "=== the next block ==="


def steps(guide):
    """Each block of commands, with the lines that the guide quotes from its output."""
    found = []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", guide, re.DOTALL | re.MULTILINE):
        assert language in ("sh", "text"), f"nothing would check this block:\n{text}"
        if language == "sh":
            found.append((text, []))
        else:
            found[-1][1].extend(line for line in text.splitlines() if line.strip())
    return found


def script(blocks):
    whole = f"echo '{BETWEEN_BLOCKS}'\n".join(blocks)
    expect = r'code=0; \1 || code=$?; [ $code = \2 ] || { echo "exit $code, not \2"; exit 9; }'
    whole = re.sub(r"(?m)^(.*?) +# exits (\d)$", expect, whole)
    # `set -e` overlooks a failure on the left of `&&`, so such a line gets a check of its own.
    whole = re.sub(r"(?m)^((?:cd|cp|ledgerd|mkdir) .* && .*)$", r"\1 || exit 9", whole)
    return f"exec 2>&1\nset -e -o pipefail\n{whole}"


def steady(line):
    """A line without what changes from one reader to the next."""
    line = re.sub(r"(?<![\w.])[0-9a-f]{8,64}\b", "ID", line)
    return " ".join(re.sub(r"\d\d:\d\d:\d\d", "TIME", line).split())


def is_printed(quoted, output):
    pattern = ".*".join(map(re.escape, steady(quoted).split("...")))
    return any(re.fullmatch(pattern, steady(line)) for line in output.splitlines())


def follow(box, guide):
    blocks, quotes = zip(*steps(guide), strict=True)
    outputs = box.sh("bash", "-c", script(blocks)).stdout.split(BETWEEN_BLOCKS)
    assert any(quotes)
    for lines, output in zip(quotes, outputs, strict=True):
        for line in lines:
            assert is_printed(line, output), f"the guide quotes\n{line}\nbut the output is{output}"


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_does_what_it_says(empty, guide):
    need(*NEEDS.get(guide.stem, ()))
    shutil.copytree(PROJECT / "examples", empty.path / "examples")
    if "pip download" in guide.read_text():
        if not (FETCHED / ".installed").exists():
            pytest.skip("`make tools` fetches its project")
        empty.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(FETCHED / "wheels")}
    follow(empty, guide.read_text())


@pytest.mark.parametrize("name", ["audit", "team"])
def test_so_do_those_that_use_git_under_its_next_defaults(empty, name):
    use_git_3_defaults(empty)
    follow(empty, (PROJECT / f"docs/guides/{name}.md").read_text())


@pytest.mark.parametrize(
    ("commands", "quoted", "complaint"),
    [
        ("echo 2 runs", "3 runs", "the guide quotes"),
        ("echo not certified", "certified", "the guide quotes"),
        ("echo early\n```\n```sh\necho late", "early", "the guide quotes"),
        ("false\necho done", "done", "exit 1"),
        ("cd nowhere && true\necho done", "done", "exit 9"),
        ("echo done  # exits 1", "done", "exit 0, not 1"),
    ],
)
def test_a_guide_that_is_wrong_fails(empty, commands, quoted, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(empty, f"```sh\n{commands}\n```\n```text\n{quoted}\n```\n")
