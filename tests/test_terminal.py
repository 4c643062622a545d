import re

from box import need, wait_for

from ledgerd.cli.main import COMMANDS


def test_a_terminal_shows_live_progress_and_then_only_the_result(box):
    need("tmux")
    go = box.outside / "go"
    box.declare(f"printf 'turn 7 \\033]0;x\\007\\n'; until [ -e {go} ]; do sleep 0.05; done")

    def tmux(*words):
        return box.sh("tmux", "-S", str(box.top / "socket"), *words).stdout

    def screen_with(text):
        return wait_for(lambda: text in (now := tmux("capture-pane", "-pe")) and now, text)

    tmux("new-session", "-d", "-x", "100", "-y", "20", "ledgerd certify p; echo exit $?; sleep 600")
    try:
        assert "p: run 1 of 2" in screen_with("turn 7 \\u001b]0;x")
        go.touch()
        screen = screen_with("exit 0")
    finally:
        tmux("kill-server")
    assert re.search(r"\x1b\[32mcertified: p via fresh", screen)
    assert "run 1 of 2" not in screen


def test_piped_output_is_plain(box):
    box.declare("echo hello")
    done = box.cli("certify", "p", "--gap", "0.1")
    assert done.stderr == ""
    assert len(re.findall(r"^run \w{12}  outcome \w{12}$", done.stdout, re.MULTILINE)) == 2
    assert not re.search("[\x1b\r]", done.stdout + box.cli("status").stdout)


def test_every_command_has_help_and_takes_json(empty):
    listing = empty.cli("--help").stdout
    for name in COMMANDS:
        assert f"  {name} " in listing
        words = [name, "install"] if name in ("hooks", "service") else [name]
        assert "--json" in empty.cli(*words, "--help").stdout
