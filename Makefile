# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

# The release that the tests and benchmarks ran on.
TORCH ?= torch==2.13.0

.PHONY: demo run test lint

demo: .venv/local.stamp
	$(BIN)/gistline demo $(ARGS)

run: .venv/base.stamp
	$(BIN)/gistline serve $(ARGS)

test: .venv/dev.stamp
	$(BIN)/pytest -q -n 2 $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/local.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q '$(TORCH)' -e '.[local]'
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q '$(TORCH)' -e '.[local,dev]'
	touch $@
