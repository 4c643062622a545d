"""Which commit a run came from."""

import shutil

import pytest
from box import need
from sources import commit, git


@pytest.fixture
def project(box):
    for name in ("src/a", "src/b", "notes", "data/x"):
        box.write(name, name)
    box.write(".gitignore", "data\n.ledger\n")
    box.declare("cat src/a", inputs=["src", "data"])
    box.commit = commit(box)
    return box


def test_it_is_shown_everywhere_and_no_remote_is(project):
    git(project, "remote", "add", "origin", "https://secret.example.org/p.git")
    done = project.certify()
    wanted = {"commit": project.commit, "clean": True, "folder": "", "ignored": ["data"]}
    assert done["runs"][0]["source"] == project.json("status")["rows"][0]["source"] == wanted
    assert any("Git ignores data" in text for text in done["warnings"])
    log = project.git("log", "--patch")
    assert (f"Source: {project.commit}\n" in log, "secret" in log) == (True, False)
    for words in (["status"], ["show", done["row"]], ["table"], ["export", done["row"], "--json"]):
        assert project.commit[:8] in project.cli(*words).stdout
    project.cli("report", "site")
    (page,) = project.path.glob("site/subjects/*.html")
    assert project.commit[:12] in page.read_text()


CHANGES = {
    "echo more >> notes": True,
    "echo more >> data/x": True,
    "touch src/a": True,
    'printf \'[procedures.q]\\nrun="x"\\nroute="r"\\n\' >> ledgerd.toml': True,
    "echo more >> src/a": False,
    "echo more >> src/a; git add src": False,
    "echo new > src/c": False,
    "rm src/b": False,
    "git rm -q src/b": False,
    "chmod +x src/a": False,
    "echo 'timeout = 9' >> ledgerd.toml": True,
    "git update-index --assume-unchanged src/a; echo more >> src/a": False,
    "git update-index --skip-worktree src/a; echo more >> src/a": False,
}


@pytest.mark.parametrize("change", CHANGES)
def test_clean_is_about_the_inputs(project, change):
    project.sh("sh", "-ec", change)
    assert project.run()["source"]["clean"] is CHANGES[change]


def test_a_link_is_as_clean_as_what_it_leads_to(project):
    (project.path / "src/link").symlink_to("../notes")
    commit(project)
    assert project.run()["source"]["clean"]
    project.write("notes", "other")
    assert not project.run()["source"]["clean"]


def test_a_submodule(project):
    project.write("../outside/lib", "one")
    commit(project, project.outside)
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", project.outside, "src/sub")
    commit(project)
    assert project.run()["source"]["clean"]
    project.write("src/sub/lib", "two")
    assert not project.run()["source"]["clean"]


def test_a_shallow_sha256_clone_with_the_project_in_a_subfolder(box):
    box.declare("echo hello")
    git(box, "init", "--quiet", "--object-format=sha256", cwd=box.outside)
    box.write("../outside/sub/ledgerd.toml", (box.path / "ledgerd.toml").read_text())
    tip = [commit(box, box.outside) for _ in range(2)][-1]
    git(box, "clone", "--quiet", "--depth=1", f"file://{box.outside}", "clone")
    source = box.run(cwd=box.path / "clone/sub", env={"LEDGERD_LEDGER": str(box.ledger)})["source"]
    assert (source["commit"], source["clean"], source["folder"]) == (tip, True, "sub")


def test_no_checkout_an_unborn_one_and_one_in_mid_merge(box):
    box.write("a", "base\n")
    box.declare("cat a", inputs=["a"])
    assert box.run()["source"] is None
    git(box, "init", "--quiet", "--initial-branch=main")
    assert box.run()["source"] == {"commit": None, "clean": False, "folder": "", "ignored": []}
    commit(box)
    for branch in ("other", "ours"):
        git(box, "checkout", "--quiet", "-b", branch, "main")
        box.write("a", f"{branch}\n")
        tip = commit(box)
    git(box, "merge", "other", code=1)
    source = box.run()["source"]
    assert (source["commit"], source["clean"]) == (tip, False)


def test_committed_is_required_before_any_run_and_only_clean_runs_are_cited(project):
    project.write("src/a", "new")
    dirty = project.run()["id"]
    project.cli("policy", "set", "require=committed")
    refused = project.certify(code=1)
    assert (refused["refusal"]["rule"], len(refused["runs"])) == ("required", 0)
    commit(project)
    row = project.record(project.certify()["row"])
    assert (row["require"], row["processes"], dirty in row["evidence"]) == (["committed"], 2, False)


def test_a_clone_finds_a_file_of_a_glob_and_an_attestation_names_it(box):
    box.declare("mkdir dist; echo hi > dist/a.whl", outputs=["dist/*.whl"])
    row = box.certify()["row"]
    box.write("a.whl", "hi\n")
    git(box, "clone", "--quiet", ".ledger", "audit")
    found = box.json("which", "a.whl", "--ledger", "audit")
    subjects = box.json("export", row)["statement"]["subject"]
    assert {one["name"]: one["digest"]["sha256"] for one in subjects}["dist/a.whl"] == found[
        "sha256"
    ]


def is_clean(box, **keys):
    return box.run(**keys)["source"]["clean"]


@pytest.fixture(params=["data", "data/**/f", "data/*"])
def data(box, request):
    box.declare("find data -type f | sort | xargs cat", inputs=[request.param])
    box.write("data/x/f", "1\n")
    box.write("data/y/f", "2\n")
    box.write("other/f", "3\n")
    return box


def test_a_sparse_checkout_is_clean_only_with_all_of_the_inputs(data):
    commit(data)
    git(data, "sparse-checkout", "set", "data")
    assert is_clean(data)
    git(data, "sparse-checkout", "set", "data/x")
    assert not is_clean(data)


def test_nor_is_it_clean_with_a_submodule_missing(data):
    data.write(data.outside / "f", "4\n")
    commit(data, data.outside)
    commit(data)
    for place in ("data/s", "other/s"):
        git(data, "-c", "protocol.file.allow=always", "submodule", "add", data.outside, place)
    commit(data)
    git(data, "submodule", "deinit", "other/s")
    assert is_clean(data)
    git(data, "submodule", "deinit", "data/s")
    assert not is_clean(data)
    shutil.rmtree(data.path / ".git/modules")
    assert not is_clean(data)


def test_nor_with_a_pointer_in_the_place_of_a_file(data):
    need("git-lfs")
    commit(data)
    git(data, "lfs", "install", "--local")
    git(data, "lfs", "track", "data/y/*")
    git(data, "add", "--renormalize", "data")
    commit(data)
    assert is_clean(data)
    (data.path / "data/y/f").unlink()
    git(data, "checkout", "data/y/f", env={"GIT_LFS_SKIP_SMUDGE": "1"})
    assert (git(data, "status", "--short", "data"), is_clean(data)) == ("", False)


@pytest.mark.parametrize("hidden", ["line ends", "a mode", "a filter"])
def test_nor_with_what_git_is_told_to_overlook(data, hidden):
    data.write(".gitattributes", "* text=auto\ndata/x/f filter=strip\n")
    commit(data)
    git(data, "config", "core.fileMode", "false")
    git(data, "config", "filter.strip.clean", "grep -v ^#")
    assert is_clean(data)
    text = {"line ends": "1\r\n", "a filter": "1\n# a note\n"}.get(hidden, "1\n")
    data.write("data/x/f", text, 0o755 if hidden == "a mode" else None)
    git(data, "add", "data")
    assert (git(data, "status", "--short", "data"), is_clean(data)) == ("", False)
