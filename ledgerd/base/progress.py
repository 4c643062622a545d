"""How long work tells the user what it is doing. Every layer takes this small interface."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Progress:
    """Tells nobody, and has nobody to ask. The command line has its own kinds."""

    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        yield

    def track(self, commits: list[str]) -> Iterable[str]:
        return commits

    def transfer(self, what: str, size: int) -> Callable[[int], None]:
        """Return a function to call, from any thread, with each further number of bytes."""
        return lambda _: None

    def secret(self, prompt: str) -> str | None:
        """Ask for a passphrase. Return None if there is nobody to ask."""
        return None

    def confirm(self, question: str) -> bool:
        return False

    def note(self, text: str) -> None:
        """Tell the user something that changes no verdict."""
