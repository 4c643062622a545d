#!/bin/sh
# The whole job in a scratch folder, on a real project: a no, its cure, a row, and the audit.
# Give it a folder that examples/fetch-demo.sh has filled.
set -eu
fetched=$(cd "$1" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset LEDGERD_LEDGER LEDGERD_CONFIG LEDGERD_KEY SOURCE_DATE_EPOCH
export XDG_STATE_HOME="$scratch/state" GIT_CONFIG_GLOBAL="$scratch/gitconfig" GIT_PAGER=cat
PATH="$fetched/bin:$PATH"
git config --global user.name demo
git config --global user.email demo@example.org

step() { printf '\n== %s\n' "$1"; }
show() { printf '$ %s\n' "$*"; "$@"; }
refused() { if show "$@"; then echo "that should have been refused" >&2; exit 1; fi; }

tar xzf "$fetched"/cachetools-*.tar.gz --no-same-owner --no-same-permissions
cd cachetools-*
rm -r PKG-INFO src/cachetools.egg-info
git init --quiet --initial-branch main
git add --all
git commit --quiet --message "cachetools, as it was released"
git tag v1

step "Put add in front of the build of cachetools' wheel. It does not repeat, and ledgerd says why"
refused ledgerd add wheel -- python -m build -qq --wheel --no-isolation

step "With that cure it certifies, and the wheel in dist/ is the row's"
export SOURCE_DATE_EPOCH=315532800
show ledgerd add wheel --update
show ledgerd which dist/*.whl --certified

step "After an edit, it says what changed"
echo '# An edit.' >> src/cachetools/keys.py
refused ledgerd status wheel

step "A push that edits the row is refused"
git clone --quiet .ledger ../clone
(
    cd ../clone
    git config gpg.format ssh
    git config user.signingKey "$(find "$XDG_STATE_HOME/ledgerd/keys" -type f ! -name '*.pub')"
    git config user.name "$(git log -1 --format=%cn)"
    git config user.email "$(git log -1 --format=%ce)"
    sed -i 's/^processes = .*/processes = 20/' subjects/*/*/rows/*.toml
    # Git signs and checks with ssh-keygen. Without it the commit is unsigned, and refused for that.
    sign=--no-gpg-sign
    if command -v ssh-keygen > /dev/null; then sign=--gpg-sign; fi
    git commit --quiet --all "$sign" --message "twenty processes"
    refused git push --quiet origin main
)

step "The audit, with stock Git and with ledgerd"
format='%h %s'
if command -v ssh-keygen > /dev/null; then format="%G? $format"; fi
show git --git-dir=.ledger log --format="$format"
show ledgerd verify
