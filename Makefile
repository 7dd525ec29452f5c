PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup train test test-cluster test-browser lint learn calibrate leaderboard bench-live bench bench-dqn bench-tft bench-memory bench-load bench-sweep

setup: .venv/ready

# torch goes in first and alone, so that nothing else chooses its version.
.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

train: setup
	$(BIN)/python train.py $(ARGS)

# Two workers with a thread each get through the tests sooner than one with two.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

# A study on a real PostgreSQL, MLflow server and Slurm, which the tests start on loopback. For Debian and Ubuntu.
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
SERVERS := postgresql slurmctld slurmd slurm-client

test-cluster: setup
	dpkg --status $(SERVERS) >/dev/null 2>&1 || { $(APT) update && $(APT) install --yes --no-install-recommends $(SERVERS); }
	$(BIN)/pytest tests/cluster/test_cluster.py $(ARGS)

test-browser: setup
	command -v $${CHROMIUM:-chromium} >/dev/null || { $(APT) update && $(APT) install --yes --no-install-recommends chromium; }
	$(BIN)/pytest tests/browser/test_reports.py $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

learn: setup
	$(BIN)/python -m benchmarks.learn $(ARGS)

calibrate: setup
	$(BIN)/python -m benchmarks.calibration $(ARGS)

leaderboard: setup
	$(BIN)/python -m benchmarks.leaderboard $(ARGS)

bench-live: setup
	$(BIN)/python -m benchmarks.live

bench-memory: setup
	$(BIN)/python -m benchmarks.memory $(ARGS)

bench-load: setup
	$(BIN)/python -m benchmarks.load

bench-sweep: setup
	$(BIN)/python -m benchmarks.sweep $(ARGS)

# The peers bring JAX and an older Gymnasium, so they get an environment of their own.
# neuralforecast goes in without Ray, which it needs only for tuning.
.venv-bench/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint constraints.txt torch
	.venv-bench/bin/pip install --quiet --editable '.[bench]' $$(command -v nvidia-smi >/dev/null && echo 'jax[cuda13]')
	.venv-bench/bin/pip install --quiet --no-deps neuralforecast==3.3.0
	touch $@

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.speed

bench-dqn: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.dqn $(ARGS)

bench-tft: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.tft $(or $(ARGS),speed)
