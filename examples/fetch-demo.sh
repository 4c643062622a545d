#!/bin/sh
# Makes a folder a Python environment that builds wheels, with the source of cachetools.
set -eu
"${PYTHON:-python3}" -m venv --clear "$1"
"$1/bin/pip" install --quiet 'build>=1.4' wheel setuptools==76.1.0  # Later ones warn at length.
"$1/bin/pip" download --quiet --no-deps --no-build-isolation --no-binary cachetools \
    --dest "$1" cachetools==5.5.2
