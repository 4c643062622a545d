#!/bin/sh
# Fetches what the tests in tests/e2e/ need into a new folder.
set -eu
mkdir -p "$1"
cd "$1"

export MAMBA_ROOT_PREFIX="$PWD/mamba" CONDA_PKGS_DIRS="$PWD/mamba/pkgs"
create() {
    name=$1
    shift
    micromamba create --yes --quiet --prefix "$PWD/$name" --channel conda-forge "$@"
    micromamba env export --explicit --prefix "$PWD/$name" > "$name.txt"
}
create compilers gcc nodejs rust
for blas in openblas netlib; do
    create "$blas" python=3.12 numpy "libblas=*=*$blas"
    rm -rf "$blas"
done
PATH="$PATH:$PWD/compilers/bin"

for version in 0.8.10 0.9.0; do
    "${PYTHON:-python3}" -m pip download --quiet --no-deps --dest wheels "tabulate==$version"
done
compilers/bin/npm pack --silent left-pad@1.2.0 left-pad@1.3.0

# The real projects of the guides, and what builds and runs them.
"${PYTHON:-python3}" -m pip download --quiet --dest wheels build setuptools wheel hatchling editables numpy
"${PYTHON:-python3}" -m pip download --quiet --no-deps --dest wheels --no-binary markupsafe,autograd \
    markupsafe==3.0.2 autograd==1.7.0
