"""The ways into a command give the same answer."""

import pytest


@pytest.mark.parametrize(
    ("words", "code"),
    [(["p", "x=a b"], 0), (["--json", "p", "x=1"], 0), (["p"], 2), (["q"], 2), (["p", ""], 2)],
)
def test_variables_name_the_ledger_and_the_project_from_any_folder(box, words, code):
    box.declare("echo {x}", require_params=["x"])
    env = {"LEDGERD_LEDGER": str(box.ledger), "LEDGERD_CONFIG": str(box.path / "ledgerd.toml")}
    box.cli("run", *words, cwd=box.outside, env=env | {"LEDGERD_KEY": ""}, code=code)
    assert box.json("status")["spooled"] == 0
    assert f"{int(code == 0)} run" in box.cli("status").stdout


def test_a_closed_or_ascii_stdout_changes_no_answer(box):
    box.declare("echo é", outputs={"word": {"from": "stdout", "pattern": ".+"}})
    box.sh("sh", "-ec", "ledgerd run p >&-; ledgerd status >&- 2>&-")
    assert "word=é" in box.cli("run", "p", env={"PYTHONIOENCODING": "ascii"}).stdout
    box.assert_sound()
