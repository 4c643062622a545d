"""Prometheus metrics, in a text file or on a loopback port."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ledgerd.base.errors import Problem
from ledgerd.base.text import visible

Values = Mapping[str, tuple[float | Mapping[str, int], str]]
"""Each name's value and help. A name such as `jobs{state}` has a number for each state."""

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
        for title, (value, text) in self._values.items():
            name, _, label = f"ledgerd_{title}".removesuffix("}").partition("{")
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(name, text)
            if isinstance(value, Mapping):
                for key, number in value.items():
                    family.add_sample(name, {**self._own, label: key}, number)
            else:
                family.add_sample(name, self._own, value)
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
