"""What only Windows has."""

import ctypes
import os
import shutil
import time

import pytest

from ledgerd.system import disk

pytestmark = pytest.mark.skipif(os.name != "nt", reason="it is of Windows")


def test_an_exit_of_32_bits_can_be_expected(host):
    crash = "ctypes.windll.kernel32.ExitProcess(-0x3FFFFFFB)"
    host.declare(f"import ctypes; print(1, flush=True); {crash}", exit=0xC0000005)
    assert "certified" in host.cli("certify", "p", "--gap", "0")


def test_a_string_needs_sh(host):
    if shutil.which("sh"):
        host.declare("print(1)", run="python main.py | cat")
        host.cli("run", "p")
    host.env["PATH"] = host.env["PATH"].partition(os.pathsep)[0]
    host.declare("print(1)", run="python main.py")
    assert 'run = ["python", "main.py"]' in host.cli("run", "p", code=2)


def test_a_batch_file_is_found_and_gets_no_value_that_it_would_run(host):
    host.write("say.bat", "@echo %1\r\n")
    host.declare("", run=["say", "{x}"], inputs=["say.bat"])
    host.cli("run", "p", "x=plain")
    assert "cmd.exe would read the value" in host.cli("run", "p", "x=a&calc", code=2)


@pytest.mark.parametrize("name", ["aux.txt", "a:b", "dot."])
def test_a_name_that_cannot_be_held_is_refused(host, name):
    host.declare("print(1)", outputs={"o": f"d/{name}"})
    assert "Windows can hold" in host.cli("run", "p", code=2)


def test_a_hub_at_a_path_is_refused(host):
    for command in ("hub", "sync"):
        assert "cannot enforce the rules" in host.cli(command, str(host.top / "hub.git"), code=2)


def test_a_save_in_documents_is_the_runs_own(host):
    ask = "ctypes.windll.shell32.SHGetFolderPathW(0, 5, 0, 0, b)"
    program = f"import ctypes; b = ctypes.create_unicode_buffer(300); {ask}\n"
    program += "open(b.value + '/turn.sav', 'w')"
    if hasattr(ctypes.windll.ntdll, "wine_get_version"):  # It takes the folder from its registry.
        program = "import os; open(os.environ['USERPROFILE'] + '/Documents/turn.sav', 'w')"
    host.declare(program, outputs={"o": "~/Documents/turn.sav"})
    host.cli("run", "p")


def test_a_private_file_is_told_from_one_that_is_not(tmp_path):
    disk.write_atomically(tmp_path / "key", b"", 0o600)
    assert disk.how_to_make_private(tmp_path / "key") is None
    assert disk.how_to_make_private(os.environ["COMSPEC"])[0] == "icacls"


def test_a_write_moves_the_time_of_change_even_if_its_time_is_put_back(tmp_path):
    file = tmp_path / "Game.exe"
    file.write_text("a")
    before = disk.status(file)
    time.sleep(0.05)
    file.write_text("b")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert disk.status(file).st_ctime_ns > before.st_ctime_ns
    assert not before.st_mode & 0o111
