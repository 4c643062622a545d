PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test slow lint tools least stress load bench tracing growth costs causes cures torch projects windows

demo: $(VENV)/.installed .venv/demo/.installed
	PATH="$(BIN):$$PATH" sh examples/demo.sh .venv/demo

.venv/demo/.installed: examples/fetch-demo.sh
	PYTHON="$(PYTHON)" sh $< "$(@D)"
	touch "$@"

test: $(VENV)/.installed-dev
	"$(BIN)/pytest" -n $$(($$(nproc) + 1)) -m 'not slow' $(ARGS)

slow: $(VENV)/.installed-dev
	"$(BIN)/pytest" -n $$(($$(nproc) + 1)) -m slow $(ARGS)

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/mypy" --platform win32 --follow-imports silent --cache-dir .mypy_cache/win32 \
		ledgerd/system/windows
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/python" .ci/check_circles.py

# The newest Git, Python and Go, for the tests that need them, and two that Debian lacks.
tools: .venv/tools/.installed .venv/toolchains/.installed .venv/demo/.installed .venv/windows/.installed

# The tests that any system runs, under Windows Python in Wine, and a Windows host beside a Linux one.
# It needs Debian's wine, wine64, gcc-mingw-w64-x86-64-win32 and libz-mingw-w64-dev.
windows: $(VENV)/.installed-dev .venv/windows/.installed .venv/windows/git/git.exe
	bash tests/windows/run-portable.sh .venv/windows $(ARGS)
	"$(BIN)/pytest" --no-skips tests/windows/test_under_wine.py tests/windows/with_windows_python.py

.venv/windows/.installed: tests/windows/set-up.sh pyproject.toml
	PYTHON="$(PYTHON)" sh $< "$(@D)"
	touch "$@"

.venv/windows/git/git.exe: tests/windows/build-git.sh
	sh $< "$(@D)"

least: $(VENV)/least/.installed
	"$(VENV)/least/bin/pytest" -n $$(($$(nproc) + 1)) $(ARGS)

stress: load
	"$(BIN)/pytest" -n auto --timeout 14400 -m hypothesis --hypothesis-profile stress
	"$(BIN)/pytest" -n auto --timeout 14400 tests/daemon/test_daemon_survival.py \
		tests/formats/test_fuzz.py tests/formats/test_any_python.py tests/e2e/test_faults.py \
		--fuzz 200000 --kills 200 --spooled 20000 --faults 200

HOSTS ?= 16
load: $(VENV)/.installed-dev
	"$(BIN)/pytest" --timeout 14400 -s tests/commands/test_load.py --hosts $(HOSTS) --host-runs 100

# Each program has an environment of its own, since other packages can slow its start.
PEERS := datalad diffoscope dvc in-toto reprozip
TRACED := $(VENV)/torch/.installed $(VENV)/tsc/.installed
BENCH := PATH="$$PATH:$(abspath $(VENV))/torch/bin:$(abspath $(VENV))/tsc/node_modules/.bin" \
	"$(VENV)/plain/bin/python" benchmarks/bench.py
bench: $(VENV)/plain/.installed $(PEERS:%=$(VENV)/peers/%/.installed) $(TRACED)
	$(BENCH) --peers "$(VENV)/peers" $(ARGS)

# Only what a trace costs.
tracing: $(VENV)/plain/.installed $(TRACED)
	$(BENCH) $(or $(ARGS),tracer torch tsc stale million)

$(VENV)/tsc/.installed:
	npm install --silent --prefix "$(@D)" typescript@5
	touch "$@"

growth: $(VENV)/plain/.installed
	"$(VENV)/plain/bin/python" benchmarks/growth.py $(ARGS)

costs: $(VENV)/.installed-dev
	"$(BIN)/python" benchmarks/daemon.py
	"$(BIN)/python" benchmarks/outputs.py
	"$(BIN)/python" benchmarks/report.py

# These two need a JDK and Rust, and `causes` also Node.js, Ruby and disorderfs.
causes: $(VENV)/.installed-dev .venv/tools/.installed
	$(MAKE) PYTHON=.venv/tools/bin/python $(VENV)/peers/reprotest/.installed
	PATH="$$PATH:$(abspath .venv/tools/bin)" "$(BIN)/python" benchmarks/causes/score.py \
		--reprotest "$(VENV)/peers/reprotest/bin/reprotest" $(ARGS)

# It needs Debian, with cargo, Node.js and a network. It installs the rest.
projects: $(VENV)/.installed .venv/tools/.installed
	TORCH='$(TORCH)' PATH="$$PATH:$(abspath .venv/tools/bin)" "$(BIN)/python" \
		benchmarks/real/score.py $(ARGS)

cures: $(VENV)/torch/.installed .venv/tools/.installed
	"$(VENV)/torch/bin/pytest" -n auto --no-skips tests/causes/heavy_cures.py $(ARGS)

torch: $(VENV)/torch/.installed
	"$(VENV)/torch/bin/pytest" -s --timeout 3600 tests/e2e/heavy_torch.py $(ARGS)

TORCH ?= torch
$(VENV)/torch/.installed: pyproject.toml
	"$(PYTHON)" -m venv "$(@D)"
	"$(@D)/bin/pip" install --quiet --editable '.[dev]' '$(TORCH)'
	touch "$@"

$(VENV)/.installed $(VENV)/plain/.installed: pyproject.toml
	"$(PYTHON)" -m venv "$(@D)"
	"$(@D)/bin/pip" install --quiet --editable .
	touch "$@"

.venv/tools/.installed: pyproject.toml
	rm -rf "$(@D)"
	micromamba create --yes --quiet --prefix "$(abspath $(@D))" --channel conda-forge \
		actionlint 'git>=2.51' go-nocgo pip 'python>=3.15' seaweedfs
	"$(@D)/bin/python" -m pip install --quiet --editable . pyarrow
	touch "$@"

# Another compiler, and real packages to upgrade, fetched here so that no test needs a network.
.venv/toolchains/.installed: tests/support/fetch_toolchains.sh
	rm -rf "$(@D)"
	PYTHON="$(PYTHON)" sh $< "$(abspath $(@D))"
	touch "$@"

# Every dependency at the least version that pyproject.toml allows.
$(VENV)/least/.installed: pyproject.toml
	"$(PYTHON)" -m venv "$(@D)"
	sed -nE '/^dependencies/,/^]/ { s/\[ssh]//; s/^  "(.*)>=(.*)",/\1==\2/p }' $< > "$(@D)/pins"
	"$(@D)/bin/pip" install --quiet --constraint "$(@D)/pins" --editable '.[dev]'
	touch "$@"

$(VENV)/peers/%/.installed:
	"$(PYTHON)" -m venv "$(@D)"
	"$(@D)/bin/pip" install --quiet "$*"
	touch "$@"

$(VENV)/.installed-dev: $(VENV)/.installed
	"$(BIN)/pip" install --quiet --editable '.[dev]'
	touch "$@"
