# Every target installs what it needs into VENV. PYTHON is the interpreter that creates it, and ARGS go to the command:
#     make test PYTHON=python3.15 VENV=.venv-3.15 ARGS="tests/sinks -x"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Wheels only: a missing wheel is an immediate error, not a long build from source.
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: --constraint constraints.txt --editable

# Without bytecode, each process that a test starts would parse the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-cluster lint benchmark clean
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F '|' '{ printf "make %-14s%s\n", $$1, $$2 }'

demo: $(VENV)/.base ## Detect faults in a simulated network
	$(BIN)/streamdiv demo $(ARGS)

test: $(VENV)/.dev $(VENV)/.kernels ## Run the tests, on every core
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

test-cluster: $(VENV)/.cluster $(VENV)/.kernels ## Run the Ray and PostgreSQL tests in a network namespace (Linux, Python 3.14)
	PYTHON=$(BIN)/python tests/cluster/run.sh $(ARGS)

lint: $(VENV)/.cluster ## Check style, types and import layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.cluster $(VENV)/.kernels ## Measure speed and accuracy; ARGS=--list lists the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

clean: ## Remove the environments and all caches
	rm -rf .venv .venv-* .*_cache .hypothesis
	find . -name __pycache__ -prune -exec rm -rf {} +

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "streamdiv needs Python 3.14 or later: set PYTHON, as in PYTHON=python3.14")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $(VENV)/.base $@

$(VENV)/.cluster: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,cluster]'
	@touch $(VENV)/.base $(VENV)/.dev $@

# Compile once before the tests, or each test worker would compile the same kernels. A warm cache makes this quick.
$(VENV)/.kernels: $(shell find streamdiv -name '*.py') constraints.txt | $(VENV)/.base
	$(BIN)/python -m tests.compile_kernels
	@touch $@
