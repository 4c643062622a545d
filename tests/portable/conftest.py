import sys
import tempfile
from pathlib import Path

import pytest

from ledgerd.system.disk import remove_tree

sys.path.append(str(Path(__file__).parent))


@pytest.fixture
def bare():
    """A project with no ledger."""
    from hosts import Host

    made = Host(Path(tempfile.mkdtemp(prefix="ledgerd-test-")).resolve())
    yield made
    for child in made.started:
        child.kill()
        child.communicate()
    remove_tree(made.top)


@pytest.fixture
def host(bare):
    bare.cli("init", "--name", "alice")
    return bare
