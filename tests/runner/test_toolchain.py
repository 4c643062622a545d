"""A toolchain changes whenever what a run used does, and at no other time."""

import base64
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from box import LEDGERD, need, wait_for
from sources import Venv, commit, git

from ledgerd.records.model import MAX_TOOLCHAIN
from ledgerd.runner.toolchain import listing
from ledgerd.runner.toolchain.memory import Memory
from ledgerd.runner.trace_listing import Places, source_of
from ledgerd.store.kept import Kept
from ledgerd.system import machine


def certified(box, run, **keys):
    """Returns the traced run's record."""
    box.declare(run, trace=True, **keys)
    return box.record(box.certify()["trace"]["run"])


def stale(box, **options):
    said = box.json("status", "p", code=None, **options)
    assert said["ok"] is not bool(said["stale"]), said
    return [f"{one['name']} {one['was']} → {one['now']}" for one in said["stale"]]


def noted(box, *words, **options):
    """The toolchain of one more run."""
    said = box.json("run", "p", *words, code=None, **options)
    return box.record(said["runs"][0]["id"])["toolchain"]


def script(box, path, line="echo one"):
    return box.write(path, f"#!/bin/sh\n{line}\n", 0o755)


def first_on_path(box, folder):
    return {"PATH": f"{box.top}/bin:{folder}:{box.env['PATH']}"}


def install(box, site, name, version, files, **more):
    """Installs as pip does, with a list of the files and their hashes."""
    info = f"{name}-{version.split('/')[0]}.dist-info"
    files = files | {f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n"}
    rows = [f"{info}/RECORD,,"]
    for path, text in (files | {f"{info}/{key}.json": text for key, text in more.items()}).items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest())[:-1].decode()
        rows.append(f"{path},sha256={digest},{box.write(site / path, text).stat().st_size}")
    box.write(site / info / "RECORD", "\n".join(rows))


def conda(box, prefix, name, version, **more):
    """A stand-in for an environment, with one program."""
    script(box, prefix / "bin" / name, f"echo {version}")
    record = {"name": name, "version": version, "build": "0", "files": [f"bin/{name}"], **more}
    box.write(prefix / f"conda-meta/{name}-{version}-0.json", json.dumps(record))


def without_listings(box):
    for file in box.ledger.glob("kept/??/*"):
        if file.read_bytes().startswith(b'{"format":3'):
            file.unlink()


def in_namespace(box, *mounts):
    need("bwrap")

    def command(*words, code=0):
        return box.sh("bwrap", "--dev-bind", "/", "/", *mounts, LEDGERD, *words, code=code)

    return command


def test_every_run_notes_the_system_and_its_first_program(box):
    box.declare("cat /dev/null; echo hi")
    toolchain = noted(box)
    digest = hashlib.sha256(Path(shutil.which("cat")).read_bytes()).hexdigest()
    assert toolchain.keys() == {"os", "gpu", "program:cat"}
    assert toolchain["program:cat"] == f"#{digest[:12]}"
    assert os.uname().machine in toolchain["os"]


def test_the_number_of_gpus_that_a_run_is_given(box):
    box.env["CUDA_VISIBLE_DEVICES"] = "0"
    certified(box, "echo $CUDA_VISIBLE_DEVICES", pass_env=["CUDA_VISIBLE_DEVICES"])
    (change,) = stale(box, env={"CUDA_VISIBLE_DEVICES": ""})
    assert change.startswith("gpu 1 x ") and change.endswith(" → none")


@pytest.mark.parametrize(
    ("cards", "visible", "value"),
    [
        (0, None, "none"),
        (0, "0,1,2,3", "4 x unknown GPU"),
        (0, "-1", "none"),
        (3, None, "2 x A100, 1 x H100"),
        (3, "1", "1 x A100"),
        (3, "2, GPU-0", "1 x A100, 1 x H100"),
        (3, "0,7,1", "1 x A100"),
        (3, "", "none"),
    ],
)
def test_gpus_are_counted_as_cuda_does(monkeypatch, cards, visible, value):
    every = [("A100", "GPU-0a"), ("A100", "GPU-1b"), ("H100", "GPU-2c")]
    monkeypatch.setattr(machine, "_cards", lambda: every[:cards])
    assert machine.gpus(visible) == value


def test_data_that_is_reached_by_a_link_a_glob_a_size_or_its_absence(box):
    data = box.outside
    for name in ("v1/a.csv", "v2/a.csv", "size"):
        box.write(data / name, "1")
    (data / "latest").symlink_to("v1")
    certified(box, f"cd {data}; cat latest/*.csv; stat -c %s size; test -e off || echo on")
    box.sh("ln", "-sfn", "v2", data / "latest")
    assert stale(box) == [f"{data}/latest a link to v1 → a link to v2"]
    box.sh("ln", "-sfn", "v1", data / "latest")
    assert stale(box) == []
    for name in ("v1/b.csv", "size", "off"):
        box.write(data / name, "22")
    assert stale(box) == [
        f"{data}/v1/ without b.csv → with b.csv",
        f"{data}/off absent → a file",
        f"{data}/size a file of 1 bytes → a file of 2 bytes",
    ]


@pytest.mark.parametrize(
    "change", ["ln -sfn b data/link", "echo 2 > data/a", "touch data/c", "touch off"]
)
def test_what_changes_during_the_run_is_not_taken_for_what_it_saw(box, change):
    for name in ("a", "b"):
        box.write(box.outside / "data" / name, "1")
    (box.outside / "data/link").symlink_to("a")
    looks = f"(cd {box.outside}; cat data/link; ls data; test -e off) > /dev/null"
    waits = "grep -q 'TracerPid:.0' /proc/self/status || { touch up; while [ -e up ]; do :; done; }"
    box.declare(f"{looks}; {waits}; echo hi", trace=True)
    client = box.start("certify", "p", "--gap=0")
    (up,) = wait_for(lambda: list(box.scratch.glob("*/work/up")), "the traced run")
    box.sh("sh", "-c", change, cwd=box.outside)
    up.unlink()
    client.communicate()
    traced, control = (box.record(key)["toolchain"] for key in box.records()[1:3])
    assert [name[:6] for name in traced if traced[name] != control[name]] == ["trace:"]


def test_a_name_in_a_record_gets_no_hash_of_a_private_file(box):
    script(box, tool := box.outside / "tool")
    name = f"file:{tool}"
    assert name in certified(box, f"true; {tool} || echo one")["toolchain"]
    tool.chmod(0o600)
    assert name not in noted(box)


def test_a_file_counts_though_the_run_sets_its_mode(box):
    os.utime(data := box.write(box.outside / "data", "one"), (0, 0))
    box.write("go", f"chmod 644 {data}; cat {data}")
    certified(box, "sh go", inputs=["go"], trusts={str(box.outside): "a store"})
    data.write_text("two")
    assert stale(box)[0].startswith(f"{data} #")


def test_only_the_packages_that_it_used_are_named(box):
    need("dpkg")
    names = certified(box, ["cat", "/etc/debian_version"])["trace"]["packages"].keys()
    of_the_locale = {"deb:libc-bin", "deb:locales"}
    assert names - of_the_locale == {"deb:base-files", "deb:coreutils", "deb:libc6"}


def test_where_path_leads(box):
    tools, others = box.outside / "tools", box.outside / "others"
    for number in (1, 2):
        script(box, tools / f"tool-{number}", f"echo {number}")
    (tools / "tool").symlink_to("tool-1")
    box.env |= first_on_path(box, tools)
    certified(box, "true; tool; command -v helper || echo alone")
    script(box, others / "irrelevant")
    assert stale(box, env=first_on_path(box, others)) == []
    script(box, others / "helper")
    assert stale(box, env=first_on_path(box, others)) == [
        f"program:helper absent → {others}/helper"
    ]
    box.sh("ln", "-sfn", "tool-2", tools / "tool")
    assert stale(box) == ["program:tool tool-1 → tool-2"]
    without_listings(box)
    assert noted(box)["program:tool"].startswith("tool-2 #")


def test_no_folder_of_the_system_is_exempt(box):
    places = {"/usr/local/bin": "tool", "/opt": "weights", "/run": "media/me/data"}
    mounts = [word for at in places for word in ("--bind", box.outside / at[1:], at)]
    for at, name in places.items():
        script(box, box.outside / at[1:] / name)
    ledgerd = in_namespace(box, *mounts)
    box.declare("/usr/local/bin/tool; cat /opt/weights /run/media/me/data", trace=True)
    trace = json.loads(ledgerd("certify", "p", "--gap=0", "--json").stdout)["trace"]
    assert trace["undeclared"] == ["/opt/weights", "/run/media/me/data"]
    for at, name in places.items():
        script(box, box.outside / at[1:] / name, "echo two")
    said = json.loads(ledgerd("status", "p", "--json", code=1).stdout)["stale"]
    assert [one["name"] for one in said] == ["program:tool", *trace["undeclared"]]


@pytest.fixture
def compiled(box):
    need("cc", "dpkg")
    box.write("f.c", "#include <arpa/inet.h>\nint f(void) { return 1; }\n")
    return certified(box, ["cc", "-c", "f.c"], inputs=["f.c"], outputs=["f.o"])


def test_an_upgrade_of_the_system_is_named_and_is_no_dissent(box, compiled):
    header, status = "/usr/include/stdc-predef.h", "/var/lib/dpkg/status"
    version = compiled["toolchain"]["deb:libc6-dev"].split()[0]
    newer = box.write(box.outside / "h", Path(header).read_text() + '#ident "newer"\n')
    edited = in_namespace(box, "--ro-bind", newer, header)
    assert f"{header} (of deb:libc6-dev) #" in edited("status", "p", code=1).stdout

    before, name, after = Path(status).read_text().partition("Package: libc6-dev\n")
    after = after.replace(f"Version: {version}", f"Version: {version}+u99", 1)
    listed = box.write(box.outside / "status", before + name + after)
    upgraded = in_namespace(box, "--ro-bind", newer, header, "--ro-bind", listed, status)
    said = json.loads(upgraded("status", "p", "--json", code=1).stdout)["stale"]
    assert said == [{"name": "deb:libc6-dev", "was": version, "now": f"{version}+u99"}]
    upgraded("certify", "p", "--gap=0")
    assert (box.standings(), stale(box)) == (["certified"] * 2, [])


def test_a_host_with_no_listing_sees_that_a_header_is_gone(box, compiled):
    without_listings(box)
    lacking = in_namespace(box, "--tmpfs", "/usr/include/arpa")
    runs = json.loads(lacking("run", "p", "--json", code=None).stdout)["runs"]
    record = box.record(runs[0]["id"])
    assert (record["end"], record["toolchain"]["deb:libc6-dev"]) == ("failed", "damaged")
    assert not [name for name in record["toolchain"] if name.startswith("trace:")]
    assert box.standings() == ["certified"]


def test_a_program_of_a_conda_environment_is_its_packages_in_any_environment(box):
    old, new = box.outside / "old", box.outside / "new"
    conda(box, old, "samtools", "1.20", url="https://me:hunter2@mirror.example/samtools.conda")
    conda(box, new, "samtools", "1.21")
    box.write(old / "lib/python3.12/os.py", "")
    box.env |= first_on_path(box, old / "bin")
    record = certified(box, ["samtools"])
    assert [name for name in record["toolchain"] if "python" in name] == []
    assert "conda:samtools 1.20-0 → 1.21-0" in stale(box, env=first_on_path(box, new / "bin"))
    assert "mirror.example" not in box.git("log", "--patch")


def test_a_python_package_is_that_of_the_python_that_a_run_would_get(box):
    ours = Venv(box)
    install(box, ours.site, "lib", "1.0", {"lib/__init__.py": "", "lib/unused.py": ""})
    certified(box, ["python", "-c", "import lib; print(1)"])
    other = box.outside / "other"
    box.sh(sys.executable, "-m", "venv", "--without-pip", other)
    (site,) = other.glob("lib/python*/site-packages")
    install(box, site, "lib", "1.0", {"lib/__init__.py": "", "lib/unused.py": ""})
    activated = first_on_path(box, other / "bin")
    assert stale(box, env=activated) == [
        f"program:python {{root}}/.venv/bin/python → {other}/bin/python"
    ]
    install(box, site, "lib", "1.0", {"lib/__init__.py": "# built again"})
    assert stale(box, env=activated) == ["python:lib 1.0 → 1.0 with other files"]
    without_listings(box)
    first = noted(box)["python:lib"]
    assert noted(box, env=activated)["python:lib"] != first
    (ours.site / "lib/unused.py").unlink()
    assert noted(box)["python:lib"] == "damaged"


def test_a_package_of_another_python_is_named_with_its_place(box):
    path, venv = box.env["PATH"], Venv(box)
    box.env["PATH"] = path
    venv.install("Lib", "1.0", "")
    box.write("go", f"{venv.path}/bin/python -c 'import lib_module; print(1)'")
    assert "python:lib" not in certified(box, "sh go", inputs=["go"])["toolchain"]
    venv.install("Lib", "2.0", "")
    assert stale(box) == ["python:lib in {root}/.venv 1.0 → 2.0"]


def test_an_edit_of_a_large_file_of_a_package_shows_before_the_trace_and_after(box):
    venv, large = Venv(box), "#" * (1 << 20)
    install(box, venv.site, "lib", "1.0", {"lib.py": large})
    certified(box, ["python", "-B", "-c", "import lib; print(1)"])
    then = (module := venv.site / "lib.py").stat()
    module.write_text(large[:-1] + "!")
    os.utime(module, ns=(then.st_atime_ns, then.st_mtime_ns))
    assert "lib.py (of python:lib) #" in stale(box)[0]
    module.touch()
    certified(box, ["python", "-B", "-c", "import lib; print(2)"])
    module.write_text(large)
    assert "lib.py (of python:lib) #" in stale(box)[0]


def test_an_environment_at_the_root_hides_no_data(box):
    box.sh(sys.executable, "-m", "venv", "--without-pip", ".")
    box.write("data.csv", "one")
    run = ["{root}/bin/python", "-c", "import sys; print(open(sys.argv[1]).read())"]
    record = certified(box, [*run, "{root}/data.csv"])
    assert record["trace"]["undeclared"].keys() == {"{root}/data.csv"}
    box.write("data.csv", "two")
    assert stale(box)[0].startswith("{root}/data.csv #")


@pytest.mark.parametrize("env", [{}, {"PYTHONPYCACHEPREFIX": "{root}/../outside"}])
def test_a_module_counts_though_only_its_bytecode_was_read(box, env):
    box.write("test_a.py", "def test_a():\n    assert 1 + 1 == 2\n")
    run = "python -m pytest -q -p no:cacheprovider {root}/test_a.py > /dev/null && echo passed"
    env = env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    filled = {name: value.format(root=box.path) for name, value in env.items()}
    box.sh("sh", "-c", run.format(root=box.path), env=filled)
    assert "{root}/test_a.py" in certified(box, run, env=env)["trace"]["undeclared"]
    box.write("test_a.py", "def test_a():\n    assert 1 + 1 == 3\n")
    assert stale(box)[0].startswith("{root}/test_a.py #")


@pytest.mark.parametrize(
    "name", ["a.b.cpython-312.pyc", "a.b.cpython-312.opt-1.pyc", "a.b.cpython-39-pytest-8.3.4.pyc"]
)
def test_the_source_of_bytecode(name):
    assert source_of(f"/p/__pycache__/{name}") == "/p/a.b.py"


def test_a_shim_is_no_noise_and_its_choice_counts(box):
    top = box.outside / "pyenv"
    for version in ("1.0", "2.0"):
        script(box, top / f"versions/{version}/bin/tool", f"echo {version}")
    chosen = '$(sed 1q "$PYENV_ROOT/version")'
    script(box, top / "libexec/pyenv", f'exec "$PYENV_ROOT/versions/{chosen}/bin/$1"')
    script(box, top / "shims/tool", f'export PYENV_ROOT="{top}"; exec {top}/libexec/pyenv tool')
    box.write(top / "version", "1.0\n")
    box.env |= first_on_path(box, top / "shims")
    record = certified(box, "tool")
    assert not record["trace"].get("undeclared")
    assert not [name for name in record["toolchain"] if "sed" in name or "pyenv" in name]
    first = record["toolchain"]["program:tool"]
    box.write(top / "version", "2.0\n")
    without_listings(box)
    assert noted(box)["program:tool"] != first


BUSY = """
ls -l /tmp > /dev/null 2>&1; ls {root} {root}/src > /dev/null; stat {root}/.. ../.. > /dev/null
id > /dev/null; echo $$ > $HOME/mine; test -e {root}/later; test -e {root}/src/later/more
PYTHONPATH={root}/src python -c 'import own, lib; print(1)'
"""


def test_it_does_not_flap(box):
    install(box, Venv(box).site, "lib", "1.0", {"lib.py": ""})
    box.write("src/own.py", "")
    box.write(".gitignore", ".venv\n.ledger\n__pycache__\n")
    box.declare(BUSY, inputs=["src"], trace=True)
    commit(box)
    first = box.record(box.certify()["trace"]["run"])["toolchain"]
    (box.outside / "home").mkdir()
    elsewhere = first_on_path(box, box.outside) | {"HOME": str(box.outside / "home")}
    elsewhere["XDG_STATE_HOME"] = str(box.key.parents[2])
    assert noted(box) == noted(box, env=elsewhere) == first
    for name in ("later", "src/later/more"):
        box.write(name, "")
    assert noted(box) != first


def test_what_it_only_comes_upon_in_a_temporary_folder_does_not_count(box):
    box.env["TMPDIR"] = str(temporary := box.outside / "tmp")
    for name in ("junk", "../v1", "../v2"):
        box.write(temporary / name, name)
    for name in ("stray", "latest"):
        (temporary / name).symlink_to("junk" if name == "stray" else "../v1")
    certified(box, f"ls -l {temporary} > /dev/null; cat {temporary}/latest")
    box.sh("sh", "-c", "rm junk stray; touch new", cwd=temporary)
    assert stale(box) == []
    box.sh("ln", "-sfn", "../v2", temporary / "latest")
    assert stale(box) == [f"{temporary}/latest a link to ../v1 → a link to ../v2"]


def test_what_git_tracks_is_no_toolchain(box):
    box.write("kept", "")
    box.declare("ls {root} > /dev/null; test -e {root}/new/file; echo hi", trace=True)
    commit(box)
    box.write("notes", "")
    first = box.record(box.certify()["trace"]["run"])["toolchain"]
    box.write("new/file", "")
    assert noted(box) != first
    git(box, "rm", "--quiet", "kept")
    commit(box)
    assert noted(box) == first


def test_a_run_of_an_exported_commit_does_not_conflict_with_the_checkouts(box):
    install(box, Venv(box).site, "lib", "1.0", {"lib.py": ""})
    box.write("src/own.py", "")
    box.write(".gitignore", ".venv\n.ledger\n__pycache__\n")
    run = "stat {root}/.. > /dev/null; PYTHONPATH={root}/src python -c 'import own, lib; print(1)'"
    box.declare(run, inputs=["src"], trace=True)
    commit(box)
    first = box.record(box.certify("p", "--rev", "HEAD")["trace"]["run"])["toolchain"]
    assert "python:lib" in first
    for toolchain in (noted(box), noted(box, "--rev", "HEAD")):
        assert toolchain.items() >= first.items()


def test_two_hosts_with_the_same_software_do_not_conflict_even_with_one_store(lab):
    for host in (lab.alice, lab.bob):
        venv = Venv(host)
        tool = f"#!{venv.path}/bin/python\nimport lib; print(1)\n"
        files = {"lib.py": "", "lib.pth": f"{host.path}\n", "../../../bin/tool": tool}
        install(host, venv.site, "lib", "1.0", files, direct_url=f"file://{host.path}")
        (venv.path / "bin/tool").chmod(0o755)
        host.write("../home/data", "x")
        host.declare("tool; cat {root}/../home/data", trace=True)
        host.cli("store", lab.alice.outside / "store")
    first = lab.alice.record(lab.alice.certify()["trace"]["run"])["toolchain"]
    lab.alice.sync()
    lab.bob.sync()
    assert noted(lab.bob) == first
    assert str(lab.alice.top) not in lab.alice.git("log", "--patch")


def test_no_url_home_or_user_reaches_the_ledger(box):
    venv, url = Venv(box), "https://me:hunter2@forge.example/lib.git"
    install(box, venv.site, "lib", f"1/{url}", {"lib.py": ""}, direct_url=url)
    about = {"version": f"git+{url}", "_resolved": url, "_where": box.env["HOME"]}
    box.write("node_modules/@me/pad/package.json", json.dumps(about))
    box.env["USER"] = "someone"
    tools = [box.outside / "someone/tool", box.top / "home/tool"]
    data = box.write(box.outside / "cache_someone/data", "x")
    lines = [*(str(script(box, tool)) for tool in tools), f"cat {data}", "python -c 'import lib'"]
    box.write("go", "\n".join([*lines, f"cat {box.path}/node_modules/@me/pad/* > /dev/null"]))
    toolchain = certified(box, "sh go", inputs=["go"])["toolchain"]
    assert [toolchain[name][:7] for name in ("python:lib", "npm:@me/pad")] == ["unknown"] * 2
    assert "file:~/tool" in toolchain
    signed = box.git("log", "--patch")
    assert not [text for text in ("forge.example", "someone", box.env["HOME"]) if text in signed]
    script(box, tools[0], "echo two")
    assert stale(box)[0].startswith(f"{box.outside}/$USER/tool #")


def test_names_that_a_record_cannot_hold_are_in_the_rest(box):
    names = [f"{number}.so" for number in range(MAX_TOOLCHAIN + 50)]
    odd = ["odd\udce9.so", "new\nline.so", "x" * 240 + ".so"]
    for name in (*names, *odd):
        box.write(box.outside / name, "")
    toolchain = certified(box, f"cat {box.outside}/*.so; echo hi")["toolchain"]
    assert len(toolchain) == MAX_TOOLCHAIN and {"os", "program:cat"} < toolchain.keys()
    unnamed = next(name for name in names if f"file:{box.outside}/{name}" not in toolchain)
    for name in (unnamed, *odd):
        box.write(box.outside / name, "other")
    assert len(stale(box)) == 4


def test_the_loaders_cache_counts_only_for_the_libraries_that_were_asked_for(box):
    certified(box, "echo hi")
    cache = Path("/etc/ld.so.cache").read_bytes()
    for added, code in ((b"/usr/local/lib/libother.so.1", 0), (b"/usr/local/lib/libc.so.6", 1)):
        grown = box.write(box.outside / "cache", cache + b"\0" + added + b"\0")
        in_namespace(box, "--ro-bind", grown, "/etc/ld.so.cache")("status", "p", code=code)


def test_an_answer_is_remembered_until_its_file_changes(tmp_path, monkeypatch):
    file, calls = tmp_path / "file", []

    def ask():
        memory = Memory(tmp_path / "memory")
        answer = memory.answer("q", lambda: calls.append(1) or (file.read_text(), [str(file)]))
        memory.save()
        return answer, len(calls)

    file.write_text("one")
    assert (ask(), ask()) == (("one", 1), ("one", 2))  # It is too new to go by its stamp.
    monkeypatch.setattr("ledgerd.runner.toolchain.memory._RACY_NS", 0)
    assert (ask(), ask()) == (("one", 3), ("one", 3))
    file.write_text("three")
    assert ask() == ("three", 4)
    for saved in (tmp_path / "memory").iterdir():
        saved.write_bytes(b"\xc1 damaged")
    assert ask() == ("three", 5)


def test_a_name_leads_back_to_its_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    places = Places(tmp_path / "project")
    for path in (f"{tmp_path}/project/a", f"{tmp_path}/a", f"{tmp_path}2/a", "/home/other/a"):
        assert places.actual(places.portable(path)) == path
        assert places.can_name(path) is not path.startswith("/home/other")


def test_a_listing_of_format_2_still_opens(tmp_path):
    kept = Kept(tmp_path)
    old = {"watched": [["~/a", "0" * 64, "1 2 3 4", ""]], "programs": ["/bin/sh"], "on_path": {}}
    whole = listing.fetch(kept, kept.add_bytes(json.dumps(old).encode()))
    assert (whole.format, whole.programs) == (2, ["/bin/sh"])
