# The tests that need nothing of Linux, on the systems that Wine and a stand-in only imitate.
name: systems

on: [push, pull_request]

permissions:
  contents: read

jobs:
  portable:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: pip install . pytest pytest-timeout
      - run: pytest
        working-directory: tests/portable
