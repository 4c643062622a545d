# Copy this to .github/workflows/ in your project.
# Its settings are explained in ledgerd's own repository, in docs/reference/servers.md.
name: ledgerd

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  # Names from ledgerd.toml, separated by spaces.
  PROCEDURES: build
  # For a tag: the command that makes the release, and the file that you would publish.
  BUILD: make
  ARTIFACT: dist/app.tar.gz
  # The name under which LEDGERD_SIGNING_KEY is enrolled.
  SIGNER: ci
  # Where pip gets ledgerd, fixed to one commit. It is here because a fork's pull request gets no vars.
  LEDGERD_SOURCE: git+https://example.org/ledgerd.git@COMMIT

jobs:
  # A pull request gets no key, and its ledger is thrown away.
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          # The checkout is a merge, whose first parent is the base.
          fetch-depth: 2
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install ledgerd
        run: pip install "$LEDGERD_SOURCE"
      - name: Check that it repeats, and say whether the change alters the result
        run: |
          export LEDGERD_LEDGER="$RUNNER_TEMP/ledger"
          ledgerd init
          status=0
          for procedure in $PROCEDURES; do
            ledgerd compare "$procedure" --base-rev HEAD^ --summary "$GITHUB_STEP_SUMMARY" || status=1
          done
          exit "$status"

  # Each job of a push has a machine of its own. Those that run your code have no key.
  # No `concurrency`: it cancels a job that waits, and `sync` copes with jobs that overlap.
  ask:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    env:
      LEDGER_URL: ${{ vars.LEDGER_URL }}
      LEDGER_BRANCH: ${{ vars.LEDGER_BRANCH }}
      LEDGER_ROOT: ${{ vars.LEDGER_ROOT }}
    outputs:
      needed: ${{ steps.ask.outputs.needed }}
      policy: ${{ steps.ask.outputs.policy }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install ledgerd
        run: pip install "$LEDGERD_SOURCE"
      - name: Set up the deploy key
        env:
          DEPLOY_KEY: ${{ secrets.LEDGER_DEPLOY_KEY }}
          KNOWN_HOSTS: ${{ vars.LEDGER_KNOWN_HOSTS }}
        run: |
          umask 077
          cd "$RUNNER_TEMP"
          printf '%s\n' "$DEPLOY_KEY" > deploy-key
          printf '%s\n' "$KNOWN_HOSTS" > known-hosts
          {
            echo "LEDGERD_LEDGER=$PWD/ledger"
            echo "GIT_SSH_COMMAND=ssh -F none -i $PWD/deploy-key -o IdentitiesOnly=yes -o UserKnownHostsFile=$PWD/known-hosts"
          } >> "$GITHUB_ENV"
      - name: Ask which procedures lack a row for this commit
        id: ask
        run: |
          ledgerd clone "$LEDGER_URL" --branch "${LEDGER_BRANCH:-main}" --root "$LEDGER_ROOT"
          needed=
          for procedure in $PROCEDURES; do
            ledgerd gate HEAD "$procedure" || needed="$needed $procedure"
          done
          policy=$(ledgerd policy --json | python3 -c 'import json, sys; p = json.load(sys.stdin)
          print("min_processes=%d" % p["min_processes"], "require=" + ",".join(p["require"]),
                "max_masked_percent=%d" % p["max_masked_percent"])')
          printf 'needed=%s\npolicy=%s\n' "$needed" "$policy" >> "$GITHUB_OUTPUT"

  run:
    needs: ask
    if: needs.ask.outputs.needed != ''
    runs-on: ubuntu-latest
    env:
      NEEDED: ${{ needs.ask.outputs.needed }}
      POLICY: ${{ needs.ask.outputs.policy }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install ledgerd
        run: pip install "$LEDGERD_SOURCE"
      - name: Certify them in a scratch ledger
        run: |
          export LEDGERD_LEDGER="$RUNNER_TEMP/scratch"
          read -ra names <<< "$NEEDED"
          read -ra settings <<< "$POLICY"
          ledgerd init --name "$SIGNER"
          ledgerd policy set "${settings[@]}"
          ledgerd certify --all "${names[@]}"
      # Also after a refusal: the runs that disagreed are the ones that must not be lost.
      - name: Hand over its records
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: scratch-${{ github.run_attempt }}
          path: |
            ${{ runner.temp }}/scratch/objects
            ${{ runner.temp }}/scratch/spool
            ${{ runner.temp }}/scratch/HEAD

  build:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Make the release
        run: bash -ec "$BUILD"
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: ${{ env.ARTIFACT }}
          if-no-files-found: error
          overwrite: true

  # To publish, add a job that `needs: sign`, and downloads `release`.
  sign:
    needs: [ask, run, build]
    if: always() && needs.ask.result == 'success'
    runs-on: ubuntu-latest
    env:
      LEDGER_URL: ${{ vars.LEDGER_URL }}
      LEDGER_BRANCH: ${{ vars.LEDGER_BRANCH }}
      LEDGER_ROOT: ${{ vars.LEDGER_ROOT }}
      LEDGER_AUDITED: ${{ vars.LEDGER_AUDITED }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install ledgerd
        run: pip install "$LEDGERD_SOURCE"
      - name: Recall the last tip
        uses: actions/cache/restore@v6
        with:
          path: ${{ runner.temp }}/tip
          key: ledger-${{ vars.LEDGER_ROOT }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ledger-${{ vars.LEDGER_ROOT }}-
      - name: Set up the deploy key
        env:
          DEPLOY_KEY: ${{ secrets.LEDGER_DEPLOY_KEY }}
          KNOWN_HOSTS: ${{ vars.LEDGER_KNOWN_HOSTS }}
        run: |
          umask 077
          cd "$RUNNER_TEMP"
          printf '%s\n' "$DEPLOY_KEY" > deploy-key
          printf '%s\n' "$KNOWN_HOSTS" > known-hosts
          {
            echo "LEDGERD_LEDGER=$PWD/ledger"
            echo "GIT_SSH_COMMAND=ssh -F none -i $PWD/deploy-key -o IdentitiesOnly=yes -o UserKnownHostsFile=$PWD/known-hosts"
          } >> "$GITHUB_ENV"
      # A new clone remembers nothing, so only these two tips can show that history was cut.
      - name: Clone and verify the ledger
        id: clone
        env:
          SIGNING_KEY: ${{ secrets.LEDGERD_SIGNING_KEY }}
        run: |
          (umask 077; printf '%s\n' "$SIGNING_KEY" > "$RUNNER_TEMP/signing-key")
          ledgerd clone "$LEDGER_URL" --branch "${LEDGER_BRANCH:-main}" --root "$LEDGER_ROOT" \
            --key "$RUNNER_TEMP/signing-key"
          ledgerd verify --extends "${LEDGER_AUDITED:-$LEDGER_ROOT}"
          if [ -f "$RUNNER_TEMP/tip" ]; then ledgerd verify --extends "$(cat "$RUNNER_TEMP/tip")"; fi
      - name: Fetch the records
        if: needs.run.result != 'skipped'
        uses: actions/download-artifact@v8
        with:
          pattern: scratch-*
          merge-multiple: true
          path: ${{ runner.temp }}/scratch
      - name: Sign them
        if: needs.run.result != 'skipped'
        run: ledgerd flush --from "$RUNNER_TEMP/scratch"
      - name: Sync
        id: sync
        if: always() && steps.clone.outcome == 'success'
        run: ledgerd sync || { sleep 10; ledgerd sync; }
      - name: Keep what could not be sent
        if: always() && steps.sync.outcome == 'failure'
        uses: actions/upload-artifact@v7
        with:
          name: unsent-ledger-${{ github.run_attempt }}
          path: ${{ runner.temp }}/ledger
      - name: Note the tip
        id: tip
        if: always() && steps.sync.outcome == 'success'
        run: git --git-dir="$LEDGERD_LEDGER" rev-parse main > "$RUNNER_TEMP/tip"
      - name: Remember it
        if: always() && steps.tip.outcome == 'success'
        uses: actions/cache/save@v6
        with:
          path: ${{ runner.temp }}/tip
          key: ledger-${{ vars.LEDGER_ROOT }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Require that this commit's rows stand, with every host's runs counted
        id: gate
        if: always() && steps.sync.outcome == 'success'
        run: |
          read -ra names <<< "$PROCEDURES"
          ledgerd gate HEAD "${names[@]}" --summary "$GITHUB_STEP_SUMMARY"
      - name: Fetch the release
        if: github.ref_type == 'tag'
        uses: actions/download-artifact@v8
        with:
          name: release
          path: ${{ runner.temp }}/release
      - name: Require that a row of this commit made that very file
        id: artifact
        if: github.ref_type == 'tag'
        run: |
          read -ra names <<< "$PROCEDURES"
          ledgerd gate HEAD "${names[@]}" --artifact "$RUNNER_TEMP/release/${ARTIFACT##*/}" \
            --summary "$GITHUB_STEP_SUMMARY"
