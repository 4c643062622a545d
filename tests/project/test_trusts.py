"""`trusts` as people type it, and the account of a run that it is held against."""

import os
import time
import tomllib
from collections import defaultdict

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.project import config, trusts
from ledgerd.records.model import MAX_LISTED, Trace
from ledgerd.runner import freshness
from ledgerd.runner.freshness_account import folded
from ledgerd.runner.plan import make_plan
from ledgerd.system.files import is_inside
from ledgerd.system.tracing.events import Kind


@pytest.fixture
def host(empty, monkeypatch):
    monkeypatch.setenv("HOME", empty.env["HOME"])
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    return empty


def load(host, line="", **keys):
    text = tomli_w.dumps({"procedures": {"p": {"run": "true", "route": "fresh", **keys}}})
    return config.load("p", host.write("ledgerd.toml", text.replace("\n", f"\n{line}\n", 1)))


def account(host, events, before=(), **keys):
    """The trace of a run that is said to have done these things."""
    plan = make_plan(load(host, **keys), {}, None, [])
    plan = structs.replace(plan, left_before=frozenset(before))
    seen = defaultdict(list, {kind: [*map(str, texts)] for kind, texts in events.items()})
    work = host.scratch / "work"
    return freshness.account(Trace(), plan, work, host.scratch, seen, time.time_ns() + 10**9)


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("/scratch//cache/", "/scratch/cache"),
        ("~/.cache/./x/", "~/.cache/x"),
        ("HOME/.cache", "~/.cache"),
        ("/home/bob/x", "~other/x"),
        ("build/", "{root}/build"),
        ("./network", "{root}/network"),
        ("{root}/build", "{root}/build"),
        ("ROOT/build", "{root}/build"),
        ("../cache", "{root}/../cache"),
        ("127.0.0.1:8000", "localhost:8000"),
        ("[::1]:8000", "localhost:8000"),
        ("localhost:*", "localhost:*"),
        ("@sccache", "@sccache"),
        ("process:7z", "process:7z"),
        ("ipc:shm", "ipc:shm"),
        ("network", "network"),
    ],
)
def test_a_key_is_stored_as_a_trace_spells_it(host, typed, stored):
    typed = typed.replace("HOME", host.env["HOME"]).replace("ROOT", str(host.path))
    assert load(host, trusts={typed: " two\nlines "}).trusts == {stored: "two lines"}
    assert load(host, trusts={stored: "why"}).trusts == {stored: "why"}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('trusts = ["network"]', "must be a table"),
        ('trusts = "network"', "must be a table"),
        ("trusts.network = true", "needs a reason"),
        ('trusts.network = " "', "needs a reason"),
        (f'trusts.network = "{"x" * 501}"', "over 500"),
        ('trusts = { pypi.org = "x" }', "needs quotes"),
        ('trusts."example.org" = "x"', "trust network"),
        ('trusts."https://me:hunter2@example.org/x" = "x"', "trust network"),
        ('trusts.Network = "x"', "is spelt network"),
        ('trusts.localhost = "x"', "a host and a port"),
        ('trusts."$HOME/.cache" = "x"', "not expanded"),
        ('trusts."/cache/*" = "x"', "no glob"),
        ('trusts."{dir}/x" = "x"', "no parameter"),
        ('trusts."" = "x"', "is empty"),
        ('trusts."/" = "x"', "every file"),
        ('trusts."/a\\u0000" = "x"', "control character"),
        ('trusts."~/a\\u0000" = "x"', "control character"),
        ('trusts = { "/a" = "x", "/a/" = "y" }', "again"),
        ('trust.network = "x"', "did you mean 'trusts'"),
    ],
)
def test_bad_input(host, line, said):
    with pytest.raises(Problem, match=r"procedures\.p\.trust") as caught:
        load(host, line)
    assert said in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "trusted"),
    [
        ({"run": "cmake -B /stage/x"}, "/stage"),
        ({"run": ["cc", "-o/stage/x"]}, "/stage"),
        ({"run": ["make", "DESTDIR=/stage/"]}, "/stage/usr"),
        ({"run": ["x", "--out=/my stage/x"]}, "/my stage"),
        ({"run": "cp a '/my stage/x'"}, "/my stage"),
        ({"run": "echo a >/stage/x"}, "/stage"),
        ({"run": "docker run -v a:/stage:rw"}, "/stage"),
        ({"run": "cp a {root}/dist"}, "dist"),
        ({"run": "cp a {root}/../dist"}, "../dist"),
        ({"run": "cp a dist/a", "workdir": "in-place"}, "dist"),
        ({"run": "cp a {to}", "params": {"to": "/stage/x"}}, "/stage"),
        ({"run": "cp a {to}", "params": {"to": "/my stage/x"}}, "/my stage"),
        ({"run": "make install", "env": {"DESTDIR": "/stage"}}, "/stage"),
    ],
)
def test_a_path_that_the_command_names_cannot_be_trusted(host, keys, trusted):
    make_plan(load(host, trusts={"/stage-cache": "why", "cache": "why"}, **keys), {}, None, [])
    with pytest.raises(Problem, match="cannot be trusted"):
        make_plan(load(host, trusts={trusted: "why"}, **keys), {}, None, [])


def test_no_secret_and_not_in_the_subject(host):
    with pytest.raises(Problem, match="secret") as caught:
        make_plan(load(host, trusts={"network": "with --token=hunter22"}), {}, None, [])
    assert "hunter22" not in str(caught.value)
    plans = [make_plan(load(host, trusts=one), {}, None, []) for one in ({}, {"network": "why"})]
    assert plans[0].subject_id == plans[1].subject_id


def test_only_what_can_hold_a_runs_work_is_left(host):
    top = host.outside
    for name in ("file", "untouched", "moved/x", "lib/__pycache__/a.pyc", "lib/__pycache__/a.nbc"):
        host.write(top / name, "")
    (top / "hollow").mkdir()
    os.mkfifo(top / "pipe")
    written = ["file", "gone", "moved", "hollow", "pipe", "lib/__pycache__"]
    written += ["lib/__pycache__/a.pyc", "lib/__pycache__/a.nbc"]
    own = host.write(host.scratch / "tmp/x", "")
    events = {Kind.WRITE: [*(top / name for name in written), "/dev/null", own]}
    left = account(host, events | {Kind.UPDATE: [top / "untouched"]}).left
    assert left == [f"{top}/{name}" for name in ("file", "lib/__pycache__/a.nbc", "moved")]


def test_many_files_and_odd_names_are_all_covered_and_hide_no_other(host, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter22")
    names = [f"cache/{number % 150}/{number}" for number in range(450)]
    names += ["odd/\udcff", "odd/a\nb", "odd/" + "x" * 250, "odd/hunter22", "zz/product"]
    paths = [host.write(host.outside / name, "") for name in names]
    trusted = {f"{host.outside}/cache": "why"}
    trace = account(host, {Kind.WRITE: paths}, pass_env=["TOKEN"], trusts=trusted)
    assert trace.left == [f"{host.outside}/{name}" for name in ("cache", "odd", "zz/product")]
    (lapse,) = freshness.lapses(trace, trusted)
    assert lapse.keys == trace.left[1:]
    reused = account(host, {Kind.READ: paths}, trace.left, pass_env=["TOKEN"]).reused
    assert reused == trace.left


@given(st.sets(st.lists(st.sampled_from("abc"), max_size=4).map(tuple)), st.integers(1, 9))
def test_folding_loses_no_name(tails, most):
    names = {"/".join(["/top", *tail]) for tail in tails}
    found = folded(names, most, lambda _: False)
    assert len(found) <= most
    assert all(any(is_inside(name, one) for one in found) for name in names)


def test_to_look_at_a_stamp_is_to_reuse_it_but_an_input_is_in_the_subject(host):
    stamp, data = host.write(host.outside / "stamp", ""), host.write("data", "")
    events = {Kind.LOOK: [stamp], Kind.READ: [data, f"{stamp}s"]}
    assert account(host, events, [str(stamp), "{root}/data"], inputs=["data"]).reused == [
        str(stamp)
    ]


def test_a_trusted_link_covers_where_it_leads(host):
    (host.top / "home/.cache").symlink_to(host.outside)
    trusted = {"~/.cache": "why"}
    trace = account(host, {Kind.WRITE: [host.write(host.outside / "x", "")]}, trusts=trusted)
    assert (trace.left, freshness.lapses(trace, trusted)) == (["~/.cache/x"], [])


def test_servers_and_the_network_have_one_cure_that_keeps_what_was_trusted(host):
    harmless = ["/var/run/nscd/socket", "/dev/log", "@/tmp/.X11-unix/X0", "127.0.0.53:53"]
    servers = [*harmless, "127.0.0.1:4226", f"{host.env['HOME']}/.gradle/s", "@sccache"]
    trace = account(host, {Kind.SERVER: servers, Kind.NETWORK: ["192.0.2.1:443"]})
    assert trace.servers == ["@sccache", "localhost:4226", "~/.gradle/s"]
    first, second = freshness.lapses(trace, {"@sccache": 'a "cache"'})
    assert (first.keys, second.keys) == (trace.servers[1:], [trusts.NETWORK])
    line = second.cure[second.cure.index("trusts = ") :]
    assert tomllib.loads(line)["trusts"]["@sccache"] == 'a "cache"'
    assert freshness.lapses(trace, load(host, line).trusts) == []


def test_too_many_ports_become_any_port(host):
    ports = [f"127.0.0.1:{1024 + number}" for number in range(MAX_LISTED + 1)]
    trace = account(host, {Kind.SERVER: ports})
    assert trace.servers == ["localhost:*"]
    assert freshness.lapses(trace, {"localhost:1024": "why"})
