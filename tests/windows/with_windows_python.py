"""A Windows host beside a Linux one. `make windows` runs these, after it has built Git."""

import json
import subprocess

import pytest
from box import PROJECT, wait_for
from servers import free_port
from sources import commit, git

WINDOWS = PROJECT / ".venv/windows"
pytestmark = pytest.mark.xdist_group("windows")


@pytest.fixture
def windows(empty, wine_variables):
    """A host whose `ledgerd` and `git` are Windows programs."""
    host = empty.another("wendy")
    host.env |= {"XDG_STATE_HOME": f"Z:{host.top}/state", "LEDGERD_SCRATCH": f"Z:{host.scratch}"}
    host.env |= wine_variables | {"PATH": f"{host.top}/bin:{host.env['PATH']}"}
    starts = {"ledgerd": f"'{WINDOWS}/python' -m ledgerd", "git": f"wine '{WINDOWS}/git/git.exe'"}
    for name, start in starts.items():
        host.write(f"../bin/{name}", f'#!/bin/sh\nexec {start} "$@"\n', 0o755)
    # Started apart, or Wine's services would hold the first command's pipes open.
    host.sh("sh", "-c", "exec > /dev/null 2>&1; wineserver -p; wine cmd /c exit")
    yield host
    host.sh("sh", "-c", "wineserver -k; wineserver -w")


def test_a_windows_host_and_a_linux_host_sign_one_row(empty, windows):
    linux = empty
    linux.write("main.py", "import sys\nopen('out', 'wb').write(open('data.txt', 'rb').read())\n")
    linux.write("data.txt", "two\nlines\n")
    linux.write("tool.sh", "#!/bin/sh\n", 0o755)
    keys = {"checkout": True, "outputs": {"made": "out"}, "trace": True}
    linux.declare(["python", "main.py"], **keys)
    git(linux, "init")
    commit(linux)
    linux.init()
    linux.cli("policy", "set", "min_signers=2")
    linux.cli("hub", str(linux.outside / "hub.git"))
    port = free_port()
    serve = ["git", "daemon", "--listen=127.0.0.1", f"--port={port}", "--export-all"]
    serve += ["--enable=receive-pack", f"--base-path={linux.top}"]
    url = f"git://127.0.0.1:{port}"
    with subprocess.Popen(serve, env=linux.env) as server:
        try:
            wait_for(
                lambda: not linux.sh("git", "ls-remote", f"{url}/project", code=None).returncode,
                "Git",
            )
            linux.cli("sync", f"{url}/outside/hub.git")
            windows.sh("git", "clone", "-c", "core.autocrlf=true", f"{url}/project", ".")
            assert (windows.path / "data.txt").read_bytes() == b"two\r\nlines\r\n"
            windows.sh("ledgerd", "clone", f"{url}/outside/hub.git", "--name", "wendy", code=None)
            public = (windows.top / "state/ledgerd/keys/wendy.pub").read_text()
            keys = sorted(windows.top.glob("state/ledgerd/keys/*"))
            # Wine turns an access list into a mode, which gives the account's group a share.
            assert [bool(key.stat().st_mode & 0o007) for key in keys] == [False, True]
            linux.cli("signer", "add", "wendy", public, "--role", "run", "--role", "certify")
            linux.cli("certify", "p", "--gap", "0", code=None)
            linux.cli("sync")
            windows.sh("ledgerd", "sync")
            assert "certified: p" in windows.sh("ledgerd", "certify", "p", "--gap", "0").text
            windows.sh("ledgerd", "sync")
            linux.cli("sync")
        finally:
            server.terminate()
    (row,) = linux.json("table")["rows"]
    assert row["signers"].keys() == {"alice", "wendy"} and row["signed_by"] == "wendy"
    linux.cli("verify")
    linux.cli("gate", "--offline", "HEAD", "p")


def test_the_game_guides_table_is_written_on_windows(windows):
    guide = (PROJECT / "docs/guides/game.md").read_text().partition("## Record turns")[2]
    script = "".join(block.partition("```")[0] for block in guide.split("```sh\n")[1:])
    script = script.replace("cc game.c", "x86_64-w64-mingw32-gcc game.c")
    script = script.replace("../Raiders", "wine ../Raiders").replace(
        "\n./Raiders", "\nwine Raiders"
    )
    start = f"cp -r '{PROJECT}/examples/raiders' ~; sed -i s/python3/python/ ~/raiders/*.toml\n"
    said = windows.sh("bash", "-ec", start + script).stdout
    assert "attested" not in said and "(between of row " in said
    folder = windows.top / "home/raiders"
    table = json.loads(windows.sh("ledgerd", "table", "--json", cwd=folder).stdout)
    (first, second), (race,) = table["rows"], table["not_certified"]
    assert (first["route"], second["route"]) == ("continuation", "load")
    assert second["inputs"][0]["made_by"] == [{"row": first["id"], "output": "between"}]
    assert first["outputs"][1]["files"] != second["outputs"][1]["files"]
    assert (second["counted"], race["counted"]) == ("2 + 1 instrumented", "4 + 1 instrumented")
    assert second["against"] == {"loaded": "save"} and len(second["masks"]) == 3
    assert (second["facts"]["turn"], race["facts"]["raiders"]) == ("2", "2")
    assert race["kind"] == "outcome-set" and [*race["outcomes"].values()] == [3, 2]
    assert (
        first["toolchain"]["os"].startswith("windows")
        and "program:raiders.exe" in first["toolchain"]
    )


def test_the_service_is_handed_to_the_task_scheduler(windows, compile_for_windows, empty):
    # Wine's own takes no task, so this one notes what it is asked.
    noting = 'int main(void) { fputs(GetCommandLineA(), fopen("asked", "w")); }'
    compile_for_windows("schtasks.exe", noting)
    first = "import os, sys; os.environ['PATH'] = sys.argv.pop(1); import ledgerd.__main__"
    windows.sh("ledgerd", "init")
    words = [WINDOWS / "python", "-c", first, f"Z:{empty.path}", "service", "install"]
    assert "schtasks /Run /TN ledgerd" in windows.sh(*words).stdout
    assert " /Create /F /TN ledgerd /XML " in (windows.path / "asked").read_text()
