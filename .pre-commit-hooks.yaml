# For the pre-commit framework. See docs/reference/gate.md.
- id: ledgerd-gate
  name: ledgerd gate
  description: >-
    Refuses to push a commit whose own files have no standing rows. pre-commit skips any ref whose
    commit is already on the remote, which `ledgerd hooks install --source` does not.
  # A first push has no PRE_COMMIT_TO_REF.
  entry: >-
    sh -c 'exec ledgerd gate "${PRE_COMMIT_TO_REF:-${PRE_COMMIT_LOCAL_BRANCH:-HEAD}}"
    --ref="$PRE_COMMIT_REMOTE_BRANCH" --since="$PRE_COMMIT_FROM_REF" "$@"' ledgerd
  language: python
  stages: [pre-push]
  always_run: true
  pass_filenames: false
  verbose: true
  minimum_pre_commit_version: "3.2.0"
