"""What the tracer notes of each way to read, write or reach something, under both its filters."""

import ctypes
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from box import need
from tools import newest

from ledgerd.system.tracing import calls, events, tracer
from ledgerd.system.tracing.events import Kind, Notes, TraceSettings, seen_in

PYTHON = [sys.executable, "-I", "-S", "-c"]
on_x86 = pytest.mark.skipif(calls.MACHINE != "x86_64", reason="these are x86-64's calls")


class Rig:
    """Traces commands in a folder."""

    def __init__(self, top, listens):
        self.top, self.listens = top, listens

    def run(self, *words, env=None):
        with tracer.tracing(TraceSettings(listens=self.listens)) as helper:
            done = subprocess.run(
                [*map(str, words)],
                cwd=self.top,
                env={"PATH": os.environ["PATH"], "HOME": str(self.top), **(env or {})},
                preexec_fn=helper.attach,
                capture_output=True,
                text=True,
                check=False,
            )
            self.seen = seen_in(helper.finish())
        assert done.returncode == 0, done.stderr
        return done.stdout

    def sh(self, script):
        return self.run("sh", "-c", script)

    def python(self, script):
        return self.run(*PYTHON, f"import os, socket, ctypes\nc = ctypes.CDLL(None)\n{script}")

    def c(self, source, *options):
        need("cc")
        (self.top / "p.c").write_text(source)
        subprocess.run(["cc", "-w", *options, "-o", "p", "p.c"], cwd=self.top, check=True)
        return self.run("./p")

    def files(self, *names):
        for name in names:
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).write_text("text")

    def links(self, **targets):
        for name, target in targets.items():
            (self.top / name).symlink_to(target)

    def names(self, kind):
        """Those in the folder."""
        top = f"{self.top}/"
        return {path.removeprefix(top) for path in self.seen[kind] if path.startswith(top)}

    def kinds(self, name):
        return {kind.name for kind in Kind if name in self.names(kind)}

    @property
    def beyond(self):
        """All that it reached or hid, but for a name service that this host may have."""
        every = [*self.seen[Kind.SERVER], *self.seen[Kind.NETWORK], *self.seen[Kind.GAP]]
        return [one for one in every if "/nscd/" not in one and "/systemd/" not in one]


@pytest.fixture(params=[True, False], ids=["listener", "ptrace"])
def rig(request, tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("t").resolve(), request.param)


@pytest.fixture
def quick(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("t").resolve(), True)


def test_each_way_to_look(rig):
    looks = ["os.stat(n)", "os.lstat(n)", "os.access(n, 0)", "os.chdir(n)", "os.readlink(n)"]
    looks += ["os.statvfs(n)", "os.listxattr(n)", "os.open(n, os.O_PATH)", "os.execv(n, [n])"]
    looks += ["os.open(n, os.O_DIRECTORY)", "os.rmdir(n)", "socket.socket(1).connect(n)"]
    looks += ["os.stat(n, dir_fd=os.open('.', 0))", "c.statx(-100, n.encode(), 0x1000, 0, None)"]
    rig.files(*(f"there{n}" for n in range(len(looks))))
    rig.python(
        f"""for place, look in enumerate({looks}):
    for n in f"there{{place}}", f"gone/not{{place}}":
        try: eval(look)
        except OSError: pass"""
    )
    assert rig.names(Kind.LOOK) == {f"there{n}" for n in range(len(looks))}
    assert rig.names(Kind.MISS) == {f"gone/not{n}" for n in range(len(looks))}
    assert (rig.names(Kind.READ), rig.names(Kind.REMOVE), rig.beyond) == (set(), set(), [])


def test_a_folder_is_listed_only_if_its_entries_are_read(rig):
    rig.files("plain/x", "opened/x", "usual/x")
    rig.python(
        "os.listdir(os.open('plain', 0)); os.open('opened', os.O_DIRECTORY); os.listdir('usual')"
    )
    assert (rig.names(Kind.LIST), rig.kinds("opened")) == ({"plain", "usual"}, {"LOOK"})


def test_every_link_on_the_way(rig):
    rig.files("real/deep/file", "real/beside", "other")
    rig.links(a="b", b="real/deep", asked="nowhere", dangling="nothing", unfollowed="other")
    rig.links(loop="loop")
    rig.sh("cat a/file a/../beside; readlink asked; cat dangling loop; test -h unfollowed")
    assert rig.names(Kind.LINK) == {"a", "b", "asked", "dangling", "loop"}
    assert rig.names(Kind.READ) == {"real/deep/file", "real/beside"}
    assert (rig.names(Kind.MISS), rig.kinds("real/deep")) == ({"nothing"}, {"LOOK"})
    assert (rig.kinds("unfollowed"), rig.kinds("other")) == ({"LOOK"}, set())


def test_the_interpreters_of_a_script_and_of_a_program(rig):
    loader = next(w for w in Path("/proc/self/maps").read_text().split() if "/ld-" in w)
    rig.links(loader=loader, shell="p", go="script")
    rig.c("int main() {}", f"-Wl,--dynamic-linker={rig.top}/loader")
    for name, interpreter in (("script", "shell"), ("broken", "absent")):
        (rig.top / name).write_text(f"#!{rig.top}/{interpreter} -x\n")
        (rig.top / name).chmod(0o755)
    rig.sh("./broken; ./go")
    assert rig.names(Kind.LINK) == {"go", "shell", "loader"}
    assert rig.names(Kind.PROGRAM) == {"broken", "go", "shell"}
    assert (rig.names(Kind.READ), rig.kinds("absent")) == ({"broken", "script", "p"}, {"MISS"})
    assert loader in rig.seen[Kind.READ]


def test_what_was_there_before_is_told_from_what_it_wrote(rig):
    rig.files("before", "emptied", "appended", "updated", "touched", "removed", "moved")
    rig.sh(
        """cat before; echo > before; echo > emptied; echo >> appended; echo > new; echo >> log
        : <> updated; chmod 600 touched; rm removed; mv moved there; echo > tmp; rm tmp
        cat emptied appended new touched removed there log; :"""
    )
    assert rig.names(Kind.READ) == {"before", "appended", "touched", "moved"}
    assert (rig.names(Kind.REMOVE), rig.kinds("updated")) == ({"removed", "moved"}, {"UPDATE"})
    written = {"before", "emptied", "appended", "new", "log", "touched", "there", "tmp"}
    assert rig.names(Kind.WRITE) == written
    assert rig.names(Kind.MISS) & {"log", "new", "removed"} == {"log"}


def test_a_write_that_fails_hides_no_read(rig):
    rig.files("kept")
    rig.python(
        """try: open("kept", "x")
except OSError: open("kept").read()"""
    )
    assert rig.kinds("kept") == {"LOOK", "READ"}


def test_a_name_that_was_seen_is_followed_anew_once_it_may_lead_elsewhere(rig):
    rig.files("one/x", "two/x", "three/x", "four/x", "five")
    rig.links(l="one")
    rig.sh(
        """cat l/x; ln -sfn two l; cat l/x; rm l; cat l/x; mv three l; cat l/x
        cat m/x; ln -s four m; cat m/x; cat d/../five; mkdir d; cat d/../five"""
    )
    assert rig.names(Kind.READ) == {"one/x", "two/x", "three/x", "four/x", "five"}


def test_a_folder_that_is_renamed_takes_its_files_along(rig):
    rig.files("old/deep/x")
    rig.sh("mkdir tmp; echo > tmp/x; mv tmp cache; cat cache/x; mv old new; cat new/deep/x")
    assert (rig.kinds("cache/x"), rig.kinds("new/deep/x")) == ({"WRITE"}, {"WRITE"})
    assert rig.kinds("old/deep/x") == {"READ", "REMOVE"}


def test_a_file_under_another_name(rig):
    rig.files("by-proc", "by-fd", "reopened", "hard")
    rig.python(
        """held = lambda name: f"/proc/self/fd/{os.open(name, os.O_PATH)}"
c.linkat(-100, held("by-proc").encode(), -100, b"l1", 0x400)
if c.linkat(os.open("by-fd", os.O_PATH), b"", -100, b"l2", 0x1000): open("by-fd")
open(held("reopened").replace("/proc/self", "/dev"))
os.link("hard", "l3"); open("l3", "w")
c.linkat(-100, f"/dev/fd/{os.open('.', os.O_TMPFILE | 1)}".encode(), -100, b"named", 0x400)"""
    )
    assert rig.names(Kind.READ) == {"by-proc", "by-fd", "reopened", "hard"}
    assert rig.names(Kind.WRITE) - {"l2"} == {"l1", "l3", "hard", "named"}


def test_each_way_to_change_a_file(rig):
    ways = ["os.utime(n)", "os.chown(n, -1, -1)", "os.chmod(n, 0o600)", "os.truncate(n, 1)"]
    ways += [way.replace("(n", "(os.open(n, 0)") for way in ways[:3]]
    ways += ["c.syscall(452, -100, n.encode(), 0o600, 0) and os.chmod(n, 0o600)"]
    rig.files(*map(str, range(len(ways))))
    rig.python(f"for n, way in enumerate({ways}): n = str(n); eval(way)\nos.mkfifo('fifo')")
    assert rig.names(Kind.WRITE) == {*map(str, range(len(ways))), "fifo"}


def test_names_of_any_bytes_and_length(rig):
    long = "/".join(["d" * 200] * 5)
    rig.files("odd\udce9\n", long)
    rig.python(f"open(b'odd\\xe9\\n'); open({long!r}); os.path.exists('x' * 300); c.open(None, 0)")
    assert (rig.names(Kind.READ), rig.names(Kind.MISS)) == ({"odd\udce9\n", long}, set())
    assert rig.beyond == []


def test_a_path_too_deep_to_name_is_a_gap(rig):
    rig.python("for _ in range(25): os.mkdir('d' * 200); os.chdir('d' * 200)\nos.access('x', 0)")
    assert rig.beyond == ["a call could not be followed: File name too long"]


@on_x86
@pytest.mark.parametrize(
    "call", ['asm volatile("int $0x80" :: "a"(5), "b"(0), "c"(0))', "syscall(0x40000002, 0, 0)"]
)
def test_calls_of_another_architecture_are_a_gap(quick, call):
    quick.c(f"int main() {{ {call}; return 0; }}")
    assert quick.beyond == ["it ran code of another architecture, such as a 32-bit program"]


def test_io_uring_and_calls_newer_than_the_table_are_absent(rig):
    script = "c = ctypes.CDLL(None, use_errno=True)\n"
    script += f"for n in 425, {calls.LAST_KNOWN + 1}: print(c.syscall(n, 0, 0), ctypes.get_errno())"
    assert (rig.python(script).split(), rig.beyond) == (["-1", "38"] * 2, [])


def test_a_mount_is_a_gap(rig):
    rig.sh("unshare -rm mount -t tmpfs x .")
    assert rig.beyond == ["it changed its view of the file system"]


@pytest.mark.parametrize(
    ("header", "machine"),
    [("x86_64-linux-gnu/asm/unistd_64.h", "x86_64"), ("asm-generic/unistd.h", "aarch64")],
)
def test_the_numbers_are_the_kernels(header, machine):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"there is no {header}")
    rows = [
        line.split() for line in path.read_text().splitlines() if line.startswith("#define __N")
    ]
    theirs = {
        row[1].split("_", 3)[3].replace("fstatat", "newfstatat").replace("newnew", "new"): row[2]
        for row in rows
        if row[-1].isdigit()
    }
    ours = {name: str(getattr(call, machine)) for name, call in calls.NOTED.items()}
    shared = ours.keys() & theirs.keys()
    assert len(shared) > 80
    assert {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}


SIGNALS = """#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/time.h>
volatile int ticks; void tick(int n) { ticks++; }
int main() {
  struct sigaction a = {.sa_handler = tick}; sigaction(SIGALRM, &a, 0);
  struct itimerval t = {{0, 1000}, {0, 1000}}; setitimer(ITIMER_REAL, &t, 0);
  struct stat s; int failed = 0;
  while (ticks < 500) failed += (close(open("p.c", 0)) < 0) + (stat("p.c", &s) < 0);
  mkfifo("fifo", 0600);
  printf("%d %d", failed, open("fifo", 0));
}"""


def test_a_signal_cuts_short_only_what_it_would_have(rig):
    assert rig.c(SIGNALS) == "0 -1"


def test_under_another_listener_it_stops_at_every_call(quick):
    script = """import subprocess, os, sys
from ledgerd.system.tracing import calls, events, filters, tracee, tracer
tracee.libc.prctl(38, 1, 0, 0, 0)
filters.Filter([], [calls.NOTED["swapon"]]).install()
with tracer.tracing(events.TraceSettings()) as helper:
    subprocess.run(["cat", sys.argv[1]], preexec_fn=helper.attach)
    assert sys.argv[1] in events.seen_in(helper.finish())[events.Kind.READ]"""
    quick.files("x")
    subprocess.run([sys.executable, "-c", script, quick.top / "x"], check=True)


def test_servers_of_this_host(rig):
    with (
        socket.socket(socket.AF_UNIX) as path,
        socket.socket(socket.AF_UNIX) as abstract,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(("127.0.0.1", 0)) as unwaited,
        socket.socket() as closed,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(type=socket.SOCK_DGRAM) as asked,
    ):
        for one, name in ((path, f"{rig.top}/s"), (abstract, f"\0{rig.top}")):
            one.bind(name)
            one.listen()
        for one in (closed, udp, asked):
            one.bind(("127.0.0.1", 0))
        rig.links(l="s")
        os.mkfifo(rig.top / "fifo")
        rig.python(
            f"""S = socket.socket
S(1).connect("l"); S(1).connect({abstract.getsockname()!r})
s = S(); s.bind(("127.0.0.1", 0)); s.connect({tcp.getsockname()})
for to in {unwaited.getsockname()}, {closed.getsockname()}:
    s = S(); s.setblocking(False); s.connect_ex(to)
S().connect_ex({closed.getsockname()})
S(type=2).sendmsg([b"x"], [], 0, {udp.getsockname()})
s = S(type=2); s.connect({asked.getsockname()}); s.getsockname(); s.close()
os.open("fifo", os.O_NONBLOCK)"""
        )
        ports = [f"127.0.0.1:{one.getsockname()[1]}" for one in (tcp, unwaited, udp)]
    assert rig.seen[Kind.SERVER] == [f"{rig.top}/s", f"@{rig.top}", *ports, f"{rig.top}/fifo"]
    assert (rig.beyond, rig.names(Kind.LINK)) == (rig.seen[Kind.SERVER], {"l"})


def test_its_own_sockets_are_nothing_at_all(rig):
    rig.python(
        """S = socket.socket
for family, name in (1, "s"), (1, ""), (1, "\\0" + os.getcwd()), (2, ("127.0.0.1", 0)):
    server = S(family); server.bind(name); server.listen()
    S(family).connect(server.getsockname())
os.rename("s", "t"); os.unlink("t")
a, b = S(type=2), S(type=2); a.bind(("127.0.0.1", 0))
b.sendto(b"x", a.getsockname()); a.sendto(b"y", ("127.0.0.1", a.recvfrom(1)[1][1]))
os.mkfifo("fifo"); os.open("fifo", os.O_RDWR)"""
    )
    assert (rig.beyond, rig.kinds("s") - {"MISS"}) == ([], set())


ELSEWHERE = """import json, subprocess, sys
from ledgerd.system.tracing import events, tracer
import socket
server = socket.create_server(("192.0.2.1", 80))
with tracer.tracing(events.TraceSettings()) as helper:
    subprocess.run(sys.argv[1:], preexec_fn=helper.attach, check=True)
    print(json.dumps(events.seen_in(helper.finish())))"""


def test_other_hosts_in_a_network_of_the_tests_own():
    need("ip", "unshare")
    wire = "ip link add v0 type veth peer name v1; ip address add 192.0.2.1/24 dev v0"
    wire += '; for one in lo v0 v1; do ip link set $one up; done; exec "$@"'
    script = """import os, socket, threading
S = socket.socket
s = S(); s.setblocking(False); s.connect_ex(("192.0.2.2", 1))
S(type=2).sendto(b"x", ("192.0.2.2", 2))
s = S(type=2); s.connect(("192.0.2.2", 3)); os.write(s.fileno(), b"x")
s = S(type=2); s.connect(("192.0.2.2", 4))
t = threading.Thread(target=s.send, args=[b"x"]); t.start(); t.join(); s.close()
s = S(type=2); s.connect(("192.0.2.2", 5)); s.getsockname(); s.close()
S().connect(("192.0.2.1", 80))
own = socket.create_server(("", 81)); S().connect(("192.0.2.1", 81))"""
    words = ["unshare", "-rn", "sh", "-ec", wire, "sh", sys.executable, "-c", ELSEWHERE]
    seen = json.loads(subprocess.check_output([*words, *PYTHON, script]))
    assert seen[Kind.NETWORK] == [f"192.0.2.2:{port}" for port in (1, 2, 3, 4)]
    assert seen[Kind.SERVER] == ["192.0.2.1:80"]


def test_a_signal_to_a_process_that_is_not_the_runs(rig):
    with subprocess.Popen(["sleep", "600"]) as other:
        try:
            rig.sh(f"kill -0 {other.pid}; sleep 9 & kill $!; wait; :")
            assert rig.beyond == []
            rig.sh(f"kill -CONT {other.pid}")
        finally:
            other.kill()
    assert rig.beyond == ["process:sleep"]


def test_system_v_memory(rig):
    libc, key = ctypes.CDLL(None), 0x6C000000 + os.getpid()
    rig.python("n = c.shmget(0, 9, 0o1600); c.shmat(n, None, 0); c.shmctl(n, 0, None)")
    assert rig.beyond == []
    made = int(rig.python(f"n = c.shmget({key}, 9, 0o3600); assert n >= 0; print(n)"))
    try:
        assert rig.beyond == ["it left a System V object, which a later run can find"]
        for use in (f"c.shmget({key}, 9, 0o1600)", f"c.shmat({made}, None, 0)"):
            rig.python(use)
            assert rig.beyond == ["ipc:shm"]
    finally:
        libc.shmctl(made, 0, None)


POOL = """import multiprocessing as mp
from multiprocessing import shared_memory
if __name__ == "__main__":
    for way in ("fork", "spawn", "forkserver"):
        context = mp.get_context(way)
        with context.Pool(1) as pool, context.Manager() as manager:
            manager.list(pool.map(abs, [-1]))
    memory = shared_memory.SharedMemory(create=True, size=9); memory.close(); memory.unlink()
    print("done")"""
REAL = {
    "python": ("p.py", POOL),
    "node": ("p.js", "require('fs').readFile('p.js', () => console.log('done'))"),
    "gofmt": ("p.go", "package   done"),
}


@pytest.mark.parametrize("name", REAL)
def test_real_programs_come_out_complete(quick, name):
    file, text = REAL[name]
    (quick.top / file).write_text(text)
    program = newest(name) if name == "gofmt" else sys.executable if name == "python" else name
    need(program)
    said = quick.run(program, file).split()[-1]
    assert (said, quick.beyond, "READ" in quick.kinds(file)) == ("done", [], True)


@pytest.mark.parametrize("kind", [Kind.MISS, Kind.LOOK, Kind.WRITE, Kind.NETWORK])
@pytest.mark.parametrize(("folder", "length"), [("/own", 1), ("/own", 4000), ("/other", 1)])
def test_nothing_is_dropped_in_silence(kind, folder, length):
    most = events.MOST_NOTES if folder == "/own" else events.MOST_OUTSIDE
    notes, count = Notes("/own"), min(most, events.MOST_CHARACTERS // length) + 1
    for number in range(count):
        notes.add(kind, f"{folder}/{number:0{length}}")
    seen = seen_in(notes.report())
    assert (len(seen[kind]) < count, len(seen[Kind.GAP])) == (True, 1)
