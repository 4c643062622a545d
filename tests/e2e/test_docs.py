"""The manual's commands run, and its tables match the code."""

import re
import tomllib

import pytest
import tomli_w
from box import PROJECT, need
from forge import Clone, new_key
from tools import use_git_3_defaults

from ledgerd.base.errors import ReasonKind, Rule
from ledgerd.cli import COMMANDS, SECTIONS
from ledgerd.explain.causes import Cause
from ledgerd.formats.sets import SETS
from ledgerd.project import config
from ledgerd.runner.vary import FACTORS

REFERENCE = PROJECT / "docs/reference"
PAGES = [
    PROJECT / "README.md",
    PROJECT / "ledger/README.md",
    *sorted(PROJECT.glob("docs/**/*.md")),
    *sorted(PROJECT.glob("examples/*/README.md")),
]


def blocks(path, language="sh"):
    return re.findall(f"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


@pytest.fixture(params=["this Git", "Git 3"])
def empty(empty, request):
    if request.param == "Git 3":
        use_git_3_defaults(empty)
    return empty


def test_the_readme_and_the_auditing_page(empty):
    need("ssh-keygen")
    # The first block installs, which .ci/check-installs runs.
    _, first_row, daily = blocks(PROJECT / "README.md")
    assert "certified sorted via fresh" in empty.sh("bash", "-ec", first_row).stdout
    said = empty.sh("bash", "-ec", daily).stdout
    # How many runs fit in the gap depends on the machine.
    cited = int(re.search(r"sorted +fresh +([2-6]) \+ 3 ", said)[1])
    signatures, recipes, audit = blocks(REFERENCE / "auditing.md")
    assert recipes == blocks(PROJECT / "ledger/README.md")[2]
    assert "certified sorted" in empty.sh("sh", "-ec", recipes, env={"GIT_DIR": ".ledger"}).stdout
    assert {line[0] for line in empty.sh("bash", "-ec", signatures).stdout.splitlines()} == {"G"}
    commits = len(["policy", "row"]) + cited + 3
    assert f"every rule holds in {commits} commits" in empty.sh("bash", "-ec", audit).stdout


def test_the_pages_on_hubs_and_signers(box):
    (spare,), (hosts,) = (blocks(REFERENCE / page) for page in ("signers.md", "hub.md"))
    said = box.sh("bash", "-ec", spare + hosts).stdout
    assert "every rule holds in 2 commits" in said
    assert "ledgerd signer add lab-2 'ssh-ed25519 " in said


def test_the_demo(empty):
    fetched = PROJECT / ".venv/demo"
    if not (fetched / ".installed").exists():
        pytest.skip("`make tools` fetches the demo's project")
    said = empty.sh("sh", str(PROJECT / "examples/demo.sh"), str(fetched)).text
    for line in (
        "does not repeat",
        "SOURCE_DATE_EPOCH=315532800",
        "certified: wheel",
        "input (checkout): src/cachetools/keys.py",
        "remote: ledgerd: refused",
        "verified:",
    ):
        assert line in said


@pytest.fixture
def auditor(box):
    box.declare(box.steer("one"))
    box.certify()
    box.steer("two")
    box.cli("set-aside", box.run()["id"], "--why", "bad RAM")
    return Clone(box)


def audit(clone, number):
    """One block of the ledger's own README, where ledgerd is not installed."""
    script = blocks(clone.path / "README.md")[number]
    env = {"PATH": f"{clone.box.top}/bin:/usr/bin:/bin"}
    return clone.box.sh("sh", "-c", script, cwd=clone.path, env=env).text


def test_a_ledgers_readme_audits_it_with_stock_git(auditor):
    assert "+alice namespaces" in audit(auditor, 0)
    assert audit(auditor, 1) == ""
    story = audit(auditor, 2)
    assert story.count("certified p via fresh") == story.count('"bad RAM"') == 2
    assert "Contests: " in story
    *_, several, stated, computed = story.splitlines()
    assert several.startswith("several outcomes: ")
    assert stated == computed == auditor.box.json("status")["rows"][0]["id"]


def by_a_stranger(clone):
    clone.git("config", "user.signingKey", str(new_key(clone.box, "stranger")))
    clone.commit("x")


def misnamed(clone):
    (clone.path / "subjects/x.toml").write_text("x")
    clone.commit("x")


def deleted(clone):
    next(clone.path.glob("subjects/*/*/runs/*/*")).unlink()
    clone.commit("x")


@pytest.mark.parametrize(
    "damage",
    [
        by_a_stranger,
        misnamed,
        deleted,
        lambda clone: clone.commit("x", sign="--no-gpg-sign"),
        lambda clone: (clone.git("config", "user.name", "bob"), clone.commit("x")),
        lambda clone: clone.git("replace", "main", "main~1"),
    ],
)
def test_its_checks_can_fail(auditor, damage):
    damage(auditor)
    assert audit(auditor, 1) != ""


def first_column(page):
    return set(re.findall(r"^\| `([\w-]+)", (REFERENCE / page).read_text(), re.MULTILINE))


def test_every_rule_command_and_key_is_documented():
    assert first_column("rules.md") >= set(Rule)
    assert all(f"`{kind}`" in (REFERENCE / "relying.md").read_text() for kind in ReasonKind)
    assert first_column("commands.md") >= set(COMMANDS)
    assert first_column("procedures.md") >= set(config.KEYS)
    assert all(
        f"`{name}`" in (REFERENCE / "decoders.md").read_text() for name in SETS[-1].choices[1:]
    )
    assert all(
        f"| `{{{name}}}` |" in (REFERENCE / "masks.md").read_text() for name in SETS[-1].patterns
    )
    assert all(f"| {cause} |" in (REFERENCE / "diff.md").read_text() for cause in Cause)
    assert first_column("vary.md") >= set(FACTORS)


def test_the_toml_examples_are_valid(tmp_path):
    found = [text for page in PAGES for text in blocks(page, "toml")]
    (of_a_record,) = (text for text in found if text.startswith("[toolchain]"))
    assert "os" in tomllib.loads(of_a_record)["toolchain"]
    found.remove(of_a_record)
    assert found
    for text in found:
        whole = text if text.startswith("[") else f"[procedures.p]\n{text}"
        ((name, keys),) = tomllib.loads(whole)["procedures"].items()
        defaults = {"run": "x", "route": "r", "outputs": {"final": "f", "log": "l"}}
        if "steps" in keys:
            del defaults["run"]
        file = tmp_path / "ledgerd.toml"
        file.write_text(tomli_w.dumps({"procedures": {name: defaults | keys}}))
        assert config.load(name, file).name == name


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As a forge derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_manuals_first_page_leads_to_every_other():
    docs = PROJECT / "docs"
    linked = {"README.md", *re.findall(r"\]\((.*?\.md)\)", (docs / "README.md").read_text())}
    assert linked >= {str(page.relative_to(docs)) for page in docs.glob("**/*.md")}


def test_comments_in_shipped_files_name_pages_that_exist():
    folders = ("examples", "hooks", "systemd")
    files = [path for name in folders for path in (PROJECT / name).rglob("*") if path.is_file()]
    texts = [file.read_text(errors="replace") for file in files]
    named = {path for text in texts for path in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named
    assert [path for path in named if not (PROJECT / path).exists()] == []


def test_the_reference_groups_the_commands_as_the_help_does():
    headings = re.findall(r"^## (.*)", (REFERENCE / "commands.md").read_text(), re.MULTILINE)
    assert [heading for heading in headings if heading in SECTIONS] == list(SECTIONS)
