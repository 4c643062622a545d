"""Prometheus metrics, in a text file or on a loopback port."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ledgerd.base.errors import Problem
from ledgerd.base.text import visible

Values = Mapping[str, float | Mapping[str, int]]

# Name to (help, label). One that ends in _total is a counter.
_METRICS = {
    "committed_total": ("Spooled runs that this daemon has committed.", ""),
    "errors_total": ("Errors that this daemon has logged.", ""),
    "event_overflows_total": ("Times that inotify lost events, and a rescan made up for it.", ""),
    "repacks_total": ("Repacks that this daemon has finished.", ""),
    "spool_pending": ("Runs that wait in the spool.", ""),
    "spool_parked": ("Spool files that could not be committed.", ""),
    "spool_blocked": ("1 while the spool cannot be committed.", ""),
    "sync_pending": ("Records that the hub had not got after the last sync.", ""),
    "sync_blocked": ("1 if the last sync failed.", ""),
    "jobs": ("Open jobs.", "state"),
    "rows": ("Rows, at the last review.", "standing"),
    "up": ("1 while the daemon runs, and 0 once it has stopped cleanly.", ""),
}

_OPENING = b"# HELP ledgerd_"


class _Metrics(Collector):
    def __init__(self, file: Path | None, ledger: Path) -> None:
        self._file, self._ledger = file, ledger
        self._own: dict[str, str] = {}
        self._values: Values = {}
        self._written: Values | None = None
        self.registry = prometheus.CollectorRegistry()
        self.registry.register(self)

    def update(self, values: Values) -> None:
        self._values = values
        if self._file and not self._own and _has_neighbour(self._file):
            self._own, self._written = {"ledger": visible(str(self._ledger))}, None
        if self._file and values != self._written:
            prometheus.write_to_textfile(str(self._file), self.registry)
            self._written = values

    def collect(self) -> Iterator[Metric]:
        for name, value in self._values.items():
            text, label = _METRICS[name]
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"ledgerd_{name}", text)
            if isinstance(value, Mapping):
                for key, number in value.items():
                    family.add_sample(f"ledgerd_{name}", {**self._own, label: key}, number)
            else:
                family.add_sample(f"ledgerd_{name}", self._own, value)
            yield family


def _has_neighbour(file: Path) -> bool:
    """Return whether another ledger's file is served with it, so that it needs a label."""
    for other in set(file.parent.glob("*.prom")) - {file}:
        with suppress(OSError), other.open("rb") as text:
            if text.read(len(_OPENING)) == _OPENING:
                return True
    return False


@contextmanager
def exporting(
    file: Path | None, port: int | None, ledger: Path
) -> Iterator[Callable[[Values], None]]:
    """Yield a function that publishes values. Raise Problem if the file or port is unusable."""
    metrics = _Metrics(file, ledger)
    try:
        metrics.update({})
    except OSError as error:
        raise Problem(f"--metrics-file {file}: {error.strerror}") from error
    with ExitStack() as stack:
        if port:
            try:
                server, _ = prometheus.start_http_server(port, "127.0.0.1", metrics.registry)
            except OSError as error:
                raise Problem(f"--metrics-port {port}: {error.strerror}") from error
            stack.callback(stack.enter_context(server).shutdown)
        yield metrics.update
