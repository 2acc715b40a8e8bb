PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-system lint benchmarks install

# A first sweep, on handwritten digits. Run again, it shows the result.
demo: .venv/.installed
	$(BIN)/instaparam sweep digits

test: install
	$(BIN)/pytest

# What is slow, or needs root or a server. `sudo .ci/install-system` installs the programs.
test-system: install
	$(BIN)/pytest -m system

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
