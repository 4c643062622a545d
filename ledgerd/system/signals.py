"""The signals that ask ledgerd to stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec import Struct

STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


# How schedulers and limits warn a job that its time is up. Each would kill ledgerd outright.
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# Long enough for most runs to be judged whole, and short enough to feel like a stop.
_GRACE_SECONDS = 1


class CutShort(KeyboardInterrupt):
    """Work that was still going on, a moment after the operator had asked to stop."""


class Stop(Struct):
    """Set when the operator asks to stop."""

    signal: str | None = None
    is_repeated: bool = False
    then: Callable[[], None] | None = None

    def ask(self, number: int, _: object) -> None:
        self.is_repeated = self.signal is not None
        self.signal = signal_name(number)
        if self.then:
            self.then()

    @contextmanager
    def until_asked_anew(self) -> Iterator[None]:
        """Raises CutShort in the block at the next signal, whatever came before."""

        def cut() -> None:
            self.then = None
            raise CutShort

        try:
            self.then = cut
            yield
        finally:
            self.then = None

    @contextmanager
    def cutting_short(self) -> Iterator[None]:
        """Raises CutShort in a block that a stop has waited for long enough."""
        is_open = True

        def cut(*_: object) -> None:
            if is_open:
                raise CutShort

        def count_down() -> None:
            self.then = None
            stack.enter_context(handling([signal.SIGALRM], cut))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS, _GRACE_SECONDS)

        with ExitStack() as stack:
            try:
                self.then = count_down
                if self.signal:
                    count_down()
                yield
            finally:
                is_open, self.then = False, None


def heeded_stops() -> list[signal.Signals]:
    """Not those that the caller had ignored, as nohup does."""
    return [number for number in STOPS if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, object], object]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def deferred_stop() -> Iterator[Stop]:
    """Turns stop signals into a flag, so that none lands between a run and its record."""
    stop = Stop()
    numbers = [*heeded_stops(), *(n for n in WARNINGS if signal.getsignal(n) == signal.SIG_DFL)]
    with handling(
        numbers if threading.current_thread() is threading.main_thread() else [], stop.ask
    ):
        yield stop


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def never_drop() -> None:
    """Python drops an interrupt that lands in a finalizer, as at the end of any import."""
    usual = sys.unraisablehook

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt and (heeded := heeded_stops()):
            # Later, or it would land in this hook.
            timer = threading.Timer(0.02, signal.pthread_kill, (threading.get_ident(), heeded[0]))
            timer.daemon = True
            timer.start()
        else:
            usual(dropped)

    sys.unraisablehook = send_again
