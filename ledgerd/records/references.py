"""The reference in a mask set with tolerances. IDs depend on all that is here."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import structs

from ledgerd.records.model import MaskSet, Output, Run

SAME_BYTES = "the reference's own bytes"
"""In place of the decoder of an output that needed none."""


def spelt(number: Decimal) -> str:
    """The one text of a number that is not negative, such as '2.5e-6'."""
    return f"{number.normalize():e}".replace("e+", "e") if number else "0"


def of(outputs: Mapping[str, Output]) -> dict[str, Output]:
    """Without what only describes them."""
    plain = {"path": "", "executable": False, "members": {}, "decoder": ""}
    return {name: structs.replace(output, **plain) for name, output in outputs.items()}


def without(mask_set: MaskSet) -> MaskSet:
    """As a procedure declares it."""
    return structs.replace(mask_set, reference={}) if mask_set.reference else mask_set


def was_decoded(run: Run) -> bool:
    """Otherwise its `mask_hits` leave out what the masks met in the reference."""
    return all(output.decoder != SAME_BYTES for output in run.outputs.values())
