#!/bin/bash
# Runs tests/portable under Windows Python. Usage: run-portable.sh FOLDER [PYTEST'S ARGUMENTS]
set -euo pipefail
top=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/../portable"
# shellcheck source=/dev/null
. "$top/variables"
export HOME=$top
# Started apart, or Wine's services would hold the pipe below open.
wineserver -p < /dev/null > /dev/null 2>&1
trap 'wineserver -k' EXIT
wine cmd /c exit < /dev/null > /dev/null 2>&1
# Under Wine, Python cannot start with a plain file for its output.
"$top/python" -m pytest "$@" < /dev/null 2>&1 | cat
