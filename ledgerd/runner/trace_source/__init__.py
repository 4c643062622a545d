"""What a traced run did with the files that Git tracks, and whether that holds for other files."""

from ledgerd.runner.trace_source.accounting import account
from ledgerd.runner.trace_source.fit import changed_files, changes_since, misfit_of, needed_files
from ledgerd.runner.trace_source.staging import Given, stage_others

__all__ = [
    "Given",
    "account",
    "changed_files",
    "changes_since",
    "misfit_of",
    "needed_files",
    "stage_others",
]
