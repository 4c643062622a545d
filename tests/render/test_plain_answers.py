"""What a new user is told about a subject, a row and a difference."""

import pytest


def test_a_crash_is_listed_as_failed_and_a_split_as_not_repeating(box):
    box.declare("exit 3", "crash")
    box.declare("echo $$", "noisy")
    for name in ("crash", "noisy"):
        box.certify(name, code=1)
    wanted = {"crash": "failed", "noisy": "did-not-repeat"}
    for command in ("table", "status"):
        listed = box.json(command, code=None)["not_certified"]
        assert {one["procedure"]: one["standing"] for one in listed} == wanted
    assert "did not repeat" in box.cli("status").stdout


def test_a_certification_names_its_masks(box):
    box.declare("echo $$; echo steady", masks={"/0": "the process ID"})
    (line,) = (x for x in box.cli("certify", "p", "--gap=0").stdout.splitlines() if "masked" in x)
    assert ("/0" in line, "the process ID" in line) == (True, True)


def test_a_variable_that_is_to_be_passed_and_is_not_set_is_named(box):
    box.declare("echo $A$B", pass_env=["A", "B"])
    assert "pass_env names B, which" in box.cli("run", "p", env={"A": "1"}).stderr


def test_an_only_admin_is_not_harped_on(empty):
    assert "only admin" in empty.cli("init").text
    assert "only admin" in empty.cli("doctor").text
    for words in (["status"], ["policy", "set", "min_processes=3"]):
        assert "only admin" not in empty.cli(*words).text


def test_long_versions_are_shown_where_they_differ(box):
    packages = "".join(f"package{n}==1.0\n" for n in range(60))
    box.write("freeze", packages + "torch==2.13.0\n")
    box.declare("echo hello", versions=["cat freeze"])
    row = box.certify()["row"]
    box.write("freeze", packages + "torch==2.14.0\n")
    for words in (["status", "p"], ["reproduce", row, "--yes"]):
        said = box.cli(*words, code=None).text
        assert ("2.13.0" in said, "2.14.0" in said) == (True, True), said


@pytest.mark.parametrize("output", ["dist/*.whl", "dist", "dist/a-1.0.whl"])
@pytest.mark.parametrize("path", ["dist/a-1.0.whl", "renamed.whl"])
def test_an_output_equals_its_own_file(box, output, path):
    box.declare("mkdir dist; echo hi > dist/a-1.0.whl", outputs=[output])
    row = box.certify()["row"]
    box.write(path, "hi\n")
    assert box.json("diff", row, path)["identical"]
    box.write(path, "ho\n")
    assert not box.json("diff", path, row, code=1)["identical"]


def test_a_globs_output_equals_its_folder(box):
    script = "mkdir dist; echo a > dist/a.whl; echo b > dist/b.whl; echo $$ > dist/log"
    box.declare(script, outputs=["dist/*.whl"])
    row = box.certify()["row"]
    box.sh("sh", "-c", script)
    for path in ("dist", "dist/b.whl"):
        assert box.json("diff", row, path)["identical"]
    (box.path / "dist/b.whl").unlink()
    box.cli("diff", row, "dist", code=1)
