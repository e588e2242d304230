PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint lab bench parsers

demo: $(VENV)/.has-mlx
	$(BIN)/preheat demo

test: $(VENV)/.has-test
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(VENV)/.has-test
	$(BIN)/python -m tests.lab

bench: $(VENV)/.has-test $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.deploy $(ARGS)

parsers: $(VENV)/.has-test
	$(BIN)/python -m tests.parsers

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each target installs only the extra that it needs.
$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@
