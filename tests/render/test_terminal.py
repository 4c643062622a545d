import re

import click
from box import need, wait_for
from terminal import at_a_terminal

from ledgerd import __version__
from ledgerd.cli import COMMANDS, cli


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
    done = box.cli("certify", "p", "-n", "2", "--gap", "0.1")
    assert done.stderr == ""
    assert len(re.findall(r"^run \w{12}  outcome \w{12}$", done.stdout, re.MULTILINE)) == 2
    assert not re.search("[\x1b\r]", done.stdout + box.cli("status").stdout)


def test_every_command_has_help_with_an_example_and_takes_json(empty):
    listing = empty.cli("--help").stdout
    assert "Example: ledgerd" in listing
    for name in COMMANDS:
        assert f"  {name} " in listing
        inner = getattr(cli.get_command(click.Context(cli), name), "commands", {})
        for words in [[name], *([name, sub] for sub in inner if not inner[sub].hidden)]:
            said = " ".join(empty.cli(*words, "--help").stdout.split())
            assert ("--json" in said, f"Example: ledgerd {' '.join(words)}" in said) == (
                True,
                True,
            ), words


def test_version(empty):
    assert empty.cli("--version").stdout == f"ledgerd {__version__}\n"
    assert empty.json("--version") == {"ok": True, "version": __version__}


def test_no_color(box):
    box.declare("echo hello")
    box.certify()
    box.env["TERM"] = "xterm"
    assert "\x1b[32m" in at_a_terminal(box, ["status"], "certified", "")[0]
    box.env["NO_COLOR"] = "1"
    assert "\x1b" not in at_a_terminal(box, ["status"], "certified", "")[0]


def test_bash_completes_commands_options_procedures_and_ids(box):
    box.declare("echo hello", "one-turn")
    box.declare("echo hello", "one;reboot")
    row = box.certify("one-turn")["row"]
    script = box.cli("completion", "bash").stdout

    def offered(line):
        words = f"COMP_WORDS=(ledgerd {line}); COMP_CWORD={len(line.split())}"
        ask = f'{script}\n{words}; _ledgerd_completion ledgerd; echo "${{COMPREPLY[@]}}"'
        return box.sh("bash", "-c", ask).text.split()

    assert offered("cer") == ["certify"]
    assert offered("certify one") == ["one-turn"]
    assert offered("certify --ru") == ["--rule-out"]
    assert offered(f"show {row[:5]}") == [row[:12]]
    assert offered("nonsense x") == []
    assert all("ledgerd" in box.cli("completion", shell).stdout for shell in ("zsh", "fish"))
