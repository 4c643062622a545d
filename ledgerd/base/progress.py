"""How long work says what it is doing. This one tells nobody."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Progress:
    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        yield

    def track(self, commits: list[str]) -> Iterable[str]:
        return commits

    def transfer(self, what: str, size: int) -> Callable[[int], None]:
        """Call the result, from any thread, with each further number of bytes."""
        return lambda _: None

    def secret(self, prompt: str) -> str | None:
        """A passphrase, if there is somebody to ask."""
        return None

    def confirm(self, question: str) -> bool:
        return False

    def note(self, text: str) -> None:
        """Something that the user should know, and that changes no verdict."""
