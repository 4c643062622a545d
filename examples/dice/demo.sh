#!/bin/sh
# The whole job in a scratch folder: a learnt procedure, a traced row, a refused push and the audit.
set -eu
example=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset LEDGERD_LEDGER LEDGERD_CONFIG LEDGERD_KEY
export XDG_STATE_HOME="$scratch/state" GIT_CONFIG_GLOBAL=/dev/null GIT_PAGER=cat

step() { printf '\n== %s\n' "$1"; }
show() { printf '$ %s\n' "$*"; "$@"; }
refused() { if show "$@"; then echo "that should have been refused" >&2; exit 1; fi; }

cp "$example/dice.py" .
step "One command learns a procedure. Its runs differ, and ledgerd says where"
refused ledgerd add dice -- python3 dice.py 42

step "With those two masks it certifies"
sed -n '/\.masks]/,$p' "$example/ledgerd.toml" | tee -a ledgerd.toml
show ledgerd init --name demo
show ledgerd certify dice
show ledgerd status

step "After an edit, it says what changed"
echo '# An edit.' >> dice.py
refused ledgerd status dice

step "A push that edits the row is refused"
git clone --quiet .ledger clone
cd clone
git config user.name demo
git config user.email demo
git config gpg.format ssh
git config user.signingKey "$XDG_STATE_HOME/ledgerd/keys/demo"
sed -i 's/^processes = .*/processes = 20/' subjects/*/*/rows/*.toml
# Git signs and checks with ssh-keygen. Without it the commit is unsigned, and refused for that.
sign=--no-gpg-sign
format='%h %s'
if command -v ssh-keygen > /dev/null; then sign=--gpg-sign format='%G? %h %s'; fi
git commit --quiet --all "$sign" --message "twenty processes"
refused git push --quiet origin main
cd ..

step "The audit, with stock Git and with ledgerd"
show git --git-dir=.ledger log --format="$format"
show ledgerd verify
