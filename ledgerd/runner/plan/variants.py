"""How one run departs from its procedure. A run with a variant is never a control."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, structs

from ledgerd.base.errors import did_you_mean
from ledgerd.project import placeholders
from ledgerd.project.placeholders import Values
from ledgerd.project.procedure import Procedure, bounded_value
from ledgerd.records.model import Instrument
from ledgerd.records.text import bounded
from ledgerd.runner.plan import environment

if TYPE_CHECKING:
    from ledgerd.system.steering.order import Observed, Steering


class Variant(Struct, frozen=True):
    instrument: Instrument
    env: dict[str, str] = {}
    prepare: Sequence[Callable[[], object]] = ()
    """Called in the child, just before the command starts."""
    restage: Callable[[Path], None] | None = None
    """Called with the folder of the staged inputs."""
    escape: "Callable[[Path, Observed | None], str | None] | None" = None
    """Called with the run's folder once the command has ended. Says what the factor missed."""
    steering: "Steering | None" = None
    is_fixed: bool = False
    folder_name: str = "work"
    scratch: Path | None = None
    backwards: bool = False
    timeout: float | None = None
    trace: Literal["", "outside", "everything"] = ""
    """`everything` also notes what the run looks for, and what it does in its own folder."""

    def command_line(self, procedure: Procedure, values: Values, own: list[str]) -> list[str]:
        if not (run := self.instrument.run):
            return own
        return environment.command_line(procedure, "instruments", run, {**values, "run": own})

    def environment(self, values: Values) -> dict[str, str]:
        filled = {k: placeholders.fill(text, values) for k, text in self.instrument.env.items()}
        return filled | self.env

    def record(self) -> Instrument:
        env = {name: bounded(text) for name, text in (self.instrument.env | self.env).items()}
        return structs.replace(self.instrument, run=bounded_value(self.instrument.run), env=env)

    def after(self, folder: Path, observed: "Observed | None") -> Instrument:
        """A row must not show a factor as varied, if it did not reach the program."""
        record = self.record()
        if self.escape and self.escape(folder, observed) and record.varies:
            return structs.replace(record, name=f"{record.name}:in-part", varies=None)
        return record


TRACED = Variant(Instrument(name="trace"), trace="outside")


def declared(procedure: Procedure, name: str) -> Variant:
    if name in procedure.instruments:
        return Variant(procedure.instruments[name])
    # What a person hooked in needs no declaration, unless this could be a slip for one that has.
    if procedure.steps and not procedure.instruments:
        return Variant(Instrument(name=procedure.origin.label("instruments", name)))
    hint = did_you_mean(name, procedure.instruments, "instruments")
    raise procedure.problem("instruments", f"there is no instrument {name!r}; {hint}")
