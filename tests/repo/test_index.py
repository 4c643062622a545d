"""The caches give what reading every subject gives, however main has moved in between."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from memory import SUBJECT, Memory
from msgspec import structs

from ledgerd.records import ids
from ledgerd.repo import index
from ledgerd.rules.state import Objects

SUBJECTS = [structs.replace(SUBJECT, run=f"echo {number}") for number in range(4)]
IDS = [ids.subject_id(subject) for subject in SUBJECTS]
STEPS = st.lists(
    st.one_of(
        st.tuples(st.just("runs"), st.lists(st.sampled_from(SUBJECTS), min_size=1, max_size=3)),
        st.tuples(st.just("policy"), st.integers(2, 4)),
        st.tuples(st.just("back"), st.integers(0, 20)),
        st.tuples(st.just("damage"), st.integers(0, 200)),
    ),
    min_size=3,
    max_size=10,
)


def states_along(steps):
    """Yields the ledger after each step, with one folder for its caches throughout."""
    ledger = Memory()
    tips = [ledger.tip]
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(index, "WORTH_SAVING", 1):
        git = SimpleNamespace(path=Path(folder), place="here", objects=Objects(ledger.read))
        for step, value in steps:
            if step == "runs":
                for subject in value:
                    ledger.add(ledger.run(definition=subject, subject=ids.subject_id(subject)))
            elif step == "policy":
                ledger.policy(min_processes=value)
            elif step == "back":
                ledger.tip = tips[value % len(tips)]
            else:
                for file in filter(Path.is_file, git.path.rglob("*")):
                    data = bytearray(file.read_bytes())
                    data[-1 - value % len(data)] ^= 1
                    file.write_bytes(data)
            tips.append(ledger.tip)
            yield index.IndexedState(git, ledger.tip)


def summary(dossier):
    """The first subject's reads the policy, the second's the first, and the third's all of them."""
    state = dossier.state
    if dossier.subject == IDS[0]:
        return len(dossier.runs), state.policy.min_processes
    if dossier.subject == IDS[1]:
        return len(dossier.runs), len(state.dossier(IDS[0]).runs)
    return len(dossier.runs), len(state.names("subjects")) if dossier.subject == IDS[2] else 0


@given(STEPS)
def test_summaries_are_those_that_would_be_worked_out_anew(steps):
    for state in states_along(steps):
        found = index.summaries(state.git, state, "test", tuple[int, int], summary)
        assert list(found.items()) == [(one.subject, summary(one)) for one in state.dossiers()]


@given(STEPS, st.sampled_from([4, 5, 8, 9, 64]))
def test_the_index_leads_to_the_subject_of_every_record(steps, digits):
    for state in states_along(steps):
        for dossier in state.dossiers():
            for key in dossier.runs:
                found = index.dossiers_with(state, key[:digits])
                assert dossier.subject in [one.subject for one in found]
