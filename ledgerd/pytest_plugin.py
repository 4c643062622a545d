"""Three fixtures. pytest loads this in every project, so it imports nothing until one is used."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ledgerd.api import Ledger
    from ledgerd.render.result import Result


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "ledgerd_project", "The folder of ledgerd.toml and .ledger. Default: the rootdir."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ledgerd_oracle(name): one test for each case of this oracle"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    mark = metafunc.definition.get_closest_marker("ledgerd_oracle")
    if not (mark and mark.args and "assert_conforms" in metafunc.fixturenames):
        return
    from ledgerd.base.errors import Problem, Refusal

    try:
        cases = _ledger(metafunc.config).oracles(mark.args[0])
    except (Problem, Refusal):
        cases = {mark.args[0]: mark.args[0]}  # A test that fails and says why, and no silent skip.
    metafunc.parametrize("assert_conforms", [*cases], indirect=True, ids=[*cases.values()])


def _ledger(config: pytest.Config) -> "Ledger":
    from ledgerd.api import Ledger

    return Ledger(config.rootpath / config.getini("ledgerd_project"))


def _asserting(call: Callable[..., "Result"]) -> Callable[..., "Result"]:
    def asserted(*args: Any, **keys: Any) -> "Result":
        from ledgerd.base.errors import Problem, Refusal

        __tracebackhide__ = True
        try:
            result = call(*args, **keys)
        except (Problem, Refusal) as error:
            raise AssertionError(f"ledgerd cannot tell: {error}") from None
        if not result:
            raise AssertionError(result.text)
        for text in result.data.get("warnings", ()):  # pytest shows nothing else of a pass.
            warnings.warn(f"ledgerd: {text}", stacklevel=2)
        return result

    return asserted


@pytest.fixture
def assert_repeats() -> Callable[..., "Result"]:
    """Fails unless a command repeats. Takes what ledgerd.check does."""
    from ledgerd.api import check

    return _asserting(check)


@pytest.fixture
def assert_matches_row(pytestconfig: pytest.Config) -> Callable[..., "Result"]:
    """Fails unless a procedure still gives what its row says. Takes what Ledger.matches does."""
    return _asserting(lambda *args, **keys: _ledger(pytestconfig).matches(*args, **keys))


@pytest.fixture
def assert_conforms(request: pytest.FixtureRequest) -> Callable[..., "Result"]:
    """Fails unless the named procedure matches this test's case of the marked oracle."""
    if not hasattr(request, "param"):
        pytest.fail('mark the test with @pytest.mark.ledgerd_oracle("NAME")', pytrace=False)
    return _asserting(
        lambda mine, **keys: _ledger(request.config).conform(request.param, mine, **keys)
    )
