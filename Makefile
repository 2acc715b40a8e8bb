PYTHON ?= python3
BIN := .venv/bin
# Two processes, each of which takes whole files, so that a file's tests can share a server.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-system test-soak lint benchmarks install

# A first sweep, on handwritten digits. Run again, it shows the result.
demo: .venv/.installed
	$(BIN)/instaparam sweep demo

test: install
	$(PYTEST)

# What is slow, or needs root or a server. `sudo .ci/install-system` installs the programs.
# The files run in their own order, which has the longest first.
test-system: install
	$(PYTEST) -m system --no-loadscope-reorder

# Long repetitions of what the other two check. CI leaves them out.
test-soak: install
	$(PYTEST) -m soak

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: install
	$(BIN)/python -m benchmarks $(ARGS)

install: .venv/.installed-dev

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	@echo "Installing. torch is a download of several GB on Linux."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
