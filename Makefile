PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup train test lint learn bench

setup: .venv/ready

# torch goes in first and alone, so that nothing else chooses its version.
.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

train: setup
	$(BIN)/python train.py $(ARGS)

test: setup
	$(BIN)/pytest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

learn: setup
	$(BIN)/python -m benchmarks.learn $(ARGS)

# The peers bring JAX and an older Gymnasium, so they get an environment of their own.
.venv-bench/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint constraints.txt torch
	.venv-bench/bin/pip install --quiet --editable '.[bench]' $$(command -v nvidia-smi >/dev/null && echo 'jax[cuda13]')
	touch $@

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.speed
