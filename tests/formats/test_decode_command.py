"""The user's own `decode` command."""

import pytest

DUMP = """#!/bin/sh
echo ran >> {tally}
read -r time gold < "$1"
echo "{{\\"time\\": $time, \\"gold\\": $gold}}"
"""
OUTPUTS = {"state": {"path": "game.sav", "decode": ["./dump", "{}"]}}


@pytest.fixture
def game(box):
    box.write("dump", DUMP.format(tally=box.outside / "tally"), 0o755)
    command = f"echo $$ $({box.steer('14')}) > game.sav"
    box.declare(command, outputs=OUTPUTS, masks={"/time": "a clock"})
    return box


def test_its_json_is_masked_and_compared(game):
    row = game.certify()["row"]
    game.steer("16")
    run = game.run()["id"]
    assert game.standings() == ["contested"]
    assert [g["path"] for g in game.json("diff", row, run, code=1)["groups"]] == ["/gold"]
    game.write("mine.sav", "1 14\n")
    assert game.json("diff", "mine.sav", row, "--procedure", "p")["identical"]


def test_a_command_from_the_ledger_is_never_run(game):
    row = game.certify()["row"]
    game.write("mine.sav", "1 14\n")
    (game.outside / "tally").unlink()
    assert game.json("verify", "--deep")["ok"]
    assert "never run" in game.cli("diff", "mine.sav", row, code=2).stderr
    game.declare(f"echo $$ $({game.steer('14')}) > game.sav", outputs={"state": "game.sav"})
    game.run(code=2)
    assert game.standings() == ["unresolved"]
    assert not (game.outside / "tally").exists()


def test_an_edited_decoder_is_other_masks_and_does_not_clear_dissent(game):
    first = game.run()
    game.steer("16")
    game.write("dump", (game.path / "dump").read_text() + "# edited\n")
    refused = game.certify(code=1)
    assert refused["runs"][0]["masks"] != first["masks"]
    assert (refused["refusal"]["rule"], len(refused["rejudged"])) == ("dissent", 1)
    assert [found["path"] for found in refused["groups"]] == ["/gold"]
    game.assert_sound()


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("echo '[1]'; exit 3", "its decode command exited 3"),
        ("echo '{}'", "its decode command printed no data"),
        ("echo oops; cksum < $1", "it is not JSON at line 1"),
    ],
)
def test_a_decoder_that_fails_makes_nothing_equal(game, script, says):
    game.write("dump", f"#!/bin/sh\n{script}\n")
    refused = game.certify(code=1)
    assert refused["refusal"]["rule"] == "dissent"
    assert says in refused["warnings"][-1]
    assert says in game.cli("run", "p").stdout


def test_it_reads_the_input_that_an_output_is_held_against(game):
    game.write("old.sav", "1 9\n")
    rules = {"input": "old.sav", "/gold": {"add": 5, "why": "income"}, "/time": "a clock"}
    command = f"echo 2 $({game.steer('14')}) > game.sav"
    game.declare(command, inputs=["old.sav"], outputs=OUTPUTS, against={"state": rules})
    run = game.run()["id"]
    for more in ([], ["--procedure", "p"]):
        assert game.json("diff", run, "--input", *more, code=1)["against"]["holds"]
    game.steer("15")
    assert "/gold went from 9 to 15" in game.run(code=1)["cause"]
    game.assert_sound()


def test_a_missing_decoder_is_found_before_any_run(game):
    (game.path / "dump").chmod(0o644)
    assert "not executable" in game.cli("run", "p", code=2).stderr
    (game.path / "dump").unlink()
    assert (
        "outputs.state.decode: there is no program './dump'" in game.cli("run", "p", code=2).stderr
    )
    assert game.kinds() == []


@pytest.mark.parametrize("script", ['echo \'{"error": "bad magic"}\'', 'echo "[\\"$1\\"]"'])
def test_a_decoder_that_reads_nothing_certifies_nothing(game, script):
    game.write("dump", f"#!/bin/sh\n{script}\n")
    refused = game.certify(code=1)
    assert "so it has read nothing" in refused["warnings"][-1]


def test_a_decoder_that_only_checks_the_magic_number_certifies_nothing(game):
    game.write("dump", '#!/bin/sh\ngrep -q ^SAVE "$1" && echo \'{"valid": true}\'\n')
    game.declare("(printf SAVEGAME; head -c 64 /dev/urandom) > game.sav", outputs=OUTPUTS)
    assert "so it has read nothing" in game.certify(code=1)["warnings"][-1]


def test_a_decoder_may_crash_on_the_other_bytes_that_it_is_tried_with(game):
    game.write("dump", "#!/bin/sh\ngrep -q ' 14$' \"$1\" || kill -SEGV $$\necho '[14]'\n")
    assert game.certify()["row"]
