import os
import signal
import tempfile
from pathlib import Path

import pytest
import warm
from box import Box, wait_for
from hypothesis import HealthCheck, settings
from lab import Lab

from ledgerd.system.disk import remove_tree

# The same examples each time, whatever the machine's speed. `make stress` takes the second profile.
_SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("quick", _SEEDED, max_examples=100)
settings.register_profile("stress", _SEEDED, max_examples=5000)
settings.load_profile("quick")

# Most of their time goes in real servers, browsers, compilers, tracers and waiting.
_SLOW = """
    formats/test_set_3.py formats/test_viewers.py
    causes/ daemon/ e2e/ formats/test_limits.py host/test_queue.py repo/test_large_ledger.py
    commands/test_bisect.py commands/test_bucket.py commands/test_bundle.py commands/test_cosign.py
    commands/test_load.py commands/test_mend.py commands/test_slurm.py commands/test_sync.py
    commands/test_fresh.py commands/test_rev.py formats/test_formats.py host/test_durability.py
    render/test_reports.py render/test_site.py render/test_terminal.py render/test_toolchains.py
    runner/test_capture.py runner/test_own_trouble.py runner/test_processes.py
    runner/test_sandbox.py runner/test_source.py runner/test_trace.py runner/test_users_files.py
    rules/test_table_pushes.py runner/test_vary.py runner/test_tracked.py
    commands/test_gate.py commands/test_twins.py runner/test_toolchain.py
    portable/ windows/ render/test_site_history.py
    runner/test_tracer.py commands/test_add.py runner/test_checkout.py
"""


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as a failure.")
    parser.addoption("--cold", action="store_true", help="Start a new Python for every command.")
    parser.addoption("--traced", action="store_true", help="Trace every declared procedure.")
    parser.addoption("--spooled", type=int, default=2500, help="Files that arrive at once.")
    parser.addoption("--fuzz", type=int, default=1500, help="Inputs for each fuzzed parser.")
    parser.addoption("--hosts", type=int, default=3, help="Hosts that sync at once.")
    parser.addoption("--host-runs", type=int, default=6, help="Runs that each of them records.")
    parser.addoption("--faults", type=int, default=3, help="Seeded histories with faults in them.")
    parser.addoption("--kills", type=int, default=6, help="Times that the daemon is killed.")


def pytest_configure(config):
    warm.is_on = not config.getoption("--cold")
    Box.traces = config.getoption("--traced")


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(Path(__file__).parent / name) for name in _SLOW.split()):
        item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"no skip is allowed: {report.longrepr[2]}"
    return report


def _new_box():
    # Not tmp_path, which only its owner can enter: Freeciv runs as nobody.
    top = Path(tempfile.mkdtemp(prefix="ledgerd-test-")).resolve()
    top.chmod(0o755)
    made = Box(top)
    try:
        yield made
        made.stop_daemons()
        wait_for(lambda: not made.processes(), "the test's processes to end")
    finally:
        for pid in made.processes():
            os.kill(pid, signal.SIGKILL)
        remove_tree(top)


@pytest.fixture
def empty():
    """A project folder and a scratch HOME, with no ledger."""
    yield from _new_box()


@pytest.fixture(scope="module")
def shared():
    yield from _new_box()


@pytest.fixture(scope="session")
def model_lab():
    for made in _new_box():
        yield Lab(made).build()


@pytest.fixture
def lab(empty, model_lab):
    return Lab(empty).copy_of(model_lab)


@pytest.fixture
def box(empty):
    """A project with a new ledger, whose signer is alice."""
    empty.init()
    return empty


@pytest.fixture
def rounds(request):
    return range(request.config.getoption("--fuzz"))
