# Every target sets up what it needs, in .venv or a .venv-* beside it.
PYTHON ?= python3
BIN := .venv/bin

# The release that the tests and benchmarks ran on.
TORCH ?= torch==2.13.0

.PHONY: demo run test test-clients bench-peers bench-speed lint

demo: .venv/local.stamp
	$(BIN)/gistline demo $(ARGS)

run: .venv/base.stamp
	$(BIN)/gistline serve $(ARGS)

test: .venv/dev.stamp
	$(BIN)/pytest -q -n 2 $(ARGS)

# Real frameworks against a scripted model. Needs Node.
test-clients: .venv-clients/stamp tests/clients/node_modules
	.venv-clients/bin/pytest -q tests/clients/scenarios.py $(ARGS)

# DATA is a folder with conclusions.jsonl and traces/.
bench-peers: .venv-peers/stamp
	.venv-peers/bin/python -m benchmarks.peers $(DATA) $(ARGS)

# TRACES are recorded runs, as for `gistline replay`. Needs Linux and redis-server.
bench-speed: .venv/dev.stamp .venv-peers/stamp .venv-litellm/stamp
	$(BIN)/python -m benchmarks.speed $(TRACES) --litellm .venv-litellm/bin/litellm --headroom $(ARGS)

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

.venv-clients/stamp: pyproject.toml tests/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/python -m pip install -q -e . -r tests/clients/requirements.txt
	touch $@

.venv-peers/stamp: pyproject.toml benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install -q '$(TORCH)' -e . -r benchmarks/peers/requirements.txt
	touch $@

.venv-litellm/stamp: benchmarks/speed/requirements.txt
	$(PYTHON) -m venv .venv-litellm
	.venv-litellm/bin/python -m pip install -q -r $<
	touch $@

tests/clients/node_modules: tests/clients/package.json
	cd tests/clients && npm install --no-package-lock --no-audit --no-fund
	touch $@
