"""Whether a subject has failed to repeat, and which other subjects are near it."""

from ledgerd.rules import dissent
from ledgerd.rules.state import Dossier

UNREPEATED, FAILED = "did-not-repeat", "failed"


def unjudged(dossier: Dossier, keys: list[str]) -> list[str]:
    """The runs with other bytes than the latest, which nobody has judged under its masks."""
    latest = next((dossier.runs[key] for key in reversed(keys) if dossier.runs[key].outcome), None)
    said = dissent.verdicts(dossier, latest.masks, latest.outcome or "") if latest else {}
    return [key for key in keys if said.get(key) is dissent.Verdict.UNJUDGED]
