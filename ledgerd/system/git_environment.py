"""The environment that the `git` command is run in."""

import os
import re

NO_GIT = "there is no `git` on PATH. Install Git."

# A hook that calls ledgerd passes these on, and they would name its repository and not ours.
_LOCATING = re.compile(
    "GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|NAMESPACE|QUARANTINE_PATH|SHALLOW_FILE|GRAFT_FILE"
    "|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)


def git_environment() -> dict[str, str]:
    """The user's, with their settings for Git, and with messages that can be recognised."""
    env = {key: value for key, value in os.environ.items() if not _LOCATING.fullmatch(key)}
    return env | {"LC_ALL": "C", "GIT_NO_REPLACE_OBJECTS": "1"}
