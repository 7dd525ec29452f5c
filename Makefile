PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: setup servers browser train test test-cluster test-browser test-deploy test-docs test-gpu image lint learn calibrate leaderboard panels faults scale
.PHONY: test-python check-python
.PHONY: bench bench-startup bench-portfolio bench-dqn bench-tft bench-tft-loss bench-streams bench-live bench-memory bench-load bench-sweep
.PHONY: bench-alarm bench-orders bench-pruning bench-report

setup: $(VENV)/ready

# Stops set-up before any download if the pinned packages have no builds for this Python or this machine.
CHECK_PLATFORM = $(PYTHON) deploy/check_platform.py

# torch goes in first and alone, so that nothing else chooses its version. An older driver or card gets the CUDA 12 build.
define install-torch
if [ "$$($(PYTHON) -m foxhunt_lit.compute.builds)" = cu126 ]; then deploy/install-torch.sh $(1)/bin/python 12; \
else $(1)/bin/pip install --quiet --constraint constraints.txt torch; fi
endef

$(VENV)/has-torch: constraints.txt
	@$(CHECK_PLATFORM)
	$(PYTHON) -m venv $(VENV)
	$(call install-torch,$(VENV))
	touch $@

# Training needs none of the extras or the tools for development.
$(VENV)/can-train: $(VENV)/has-torch pyproject.toml
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/ready: $(VENV)/has-torch pyproject.toml
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $(VENV)/can-train $@

train: $(VENV)/can-train
	$(BIN)/python train.py $(ARGS)

# Two workers with a thread each get through the tests sooner than one with two.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

# The tests on another Python, by default the newest that is supported. micromamba installs it.
VERSION := 3.14
OTHER := .python-$(VERSION)

.python-%/ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge python=$* pip
	touch $@

test-python: $(OTHER)/ready
	$(MAKE) test PYTHON=$(OTHER)/bin/python VENV=.venv-$(VERSION)

# The little that runs there without torch, which is gigabytes to download.
check-python: $(OTHER)/ready
	$(OTHER)/bin/python -m pip install --quiet --constraint constraints.txt \
		filelock hydra-core numpy pyarrow pydantic pytest rich typer
	$(OTHER)/bin/python -m pytest --noconftest tests/hosts/test_without_torch.py

# How many workers run the cluster, deployment and docs tests. With 0, pytest runs them itself.
WORKERS := 2

# A study on a real PostgreSQL, MLflow server and Slurm, which the tests start on loopback. For Debian and Ubuntu.
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
SERVERS := postgresql slurmctld slurmd slurm-client

servers:
	dpkg --status $(SERVERS) >/dev/null 2>&1 || { $(APT) update && $(APT) install --yes --no-install-recommends $(SERVERS); }

test-cluster: setup servers
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile tests/cluster/test_*.py $(ARGS)

browser:
	command -v $${CHROMIUM:-chromium} >/dev/null || { $(APT) update && $(APT) install --yes --no-install-recommends chromium; }

test-browser: setup browser
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/browser/test_*.py $(ARGS)

# Deployment, against a real S3 server, Prometheus and Argo's linter, which micromamba installs.
.tools/ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge argo-cli prometheus seaweedfs shellcheck
	touch $@

test-deploy: setup .tools/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile tests/deploy/test_*.py $(ARGS)

test-docs: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal tests/docs/test_*.py $(ARGS)

test-gpu: setup
	$(BIN)/foxhunt doctor --require-gpu
	$(BIN)/pytest --gpu tests/gpu $(ARGS)

CUDA ?= 12

image:
	$(if $(IMAGE),,$(error name it: make image IMAGE=USER/foxhunt:TAG))
	docker build --platform linux/amd64 --file deploy/Dockerfile.runpod --build-arg CUDA=$(CUDA) --tag $(IMAGE) .
	docker push $(IMAGE)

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

panels: setup
	$(BIN)/python -m benchmarks.panels $(ARGS)

# A mount namespace lets the tests make small and read-only disks of their own.
faults: setup servers
	OMP_NUM_THREADS=1 $(BIN)/pytest -rP --show-capture=stdout tests/faults/test_kills.py $(ARGS)
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/faults/test_outages.py $(ARGS)
	OMP_NUM_THREADS=1 unshare --map-root-user --mount $(BIN)/pytest tests/faults/test_disks.py $(ARGS)

scale: setup
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-live: setup
	$(BIN)/python -m benchmarks.live

bench-alarm: setup
	$(BIN)/python -m benchmarks.alarm

bench-orders: setup
	$(BIN)/python -m benchmarks.orders

bench-pruning: setup
	$(BIN)/python -m benchmarks.pruning $(ARGS)

bench-memory: setup
	$(BIN)/python -m benchmarks.memory $(ARGS)

bench-report: setup browser
	$(BIN)/python -m benchmarks.report

bench-load: setup
	$(BIN)/python -m benchmarks.load

bench-sweep: setup
	$(BIN)/python -m $(if $(filter gpu,$(ARGS)),benchmarks.speed sweep,$(if $(filter pruning,$(ARGS)),benchmarks.pruning,benchmarks.sweep))

# The peers bring JAX and an older Gymnasium, so they get an environment of their own.
# neuralforecast goes in without Ray, which it needs only for tuning.
.venv-bench/ready: pyproject.toml constraints.txt
	@$(CHECK_PLATFORM)
	$(PYTHON) -m venv .venv-bench
	$(call install-torch,.venv-bench)
	.venv-bench/bin/pip install --quiet --editable '.[bench]' $$(command -v nvidia-smi >/dev/null && echo 'jax[cuda13]')
	.venv-bench/bin/pip install --quiet --no-deps neuralforecast==3.3.0
	touch $@

bench: .venv-bench/ready $(VENV)/can-train
	STARTUP_PYTHON=$(CURDIR)/$(BIN)/python .venv-bench/bin/python -m benchmarks.speed $(ARGS)

bench-startup: $(VENV)/can-train
	$(BIN)/python -m benchmarks.startup

# The peers slow every import down, so the command is timed without them.
bench-portfolio: setup .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.portfolio --only simulation
	$(BIN)/python -m benchmarks.portfolio --only command

bench-streams: setup
	$(BIN)/python -m benchmarks.streams

bench-tft-loss: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.tft_loss $(ARGS)

bench-dqn:
	$(MAKE) $(if $(filter streams,$(ARGS)),bench-streams,bench ARGS=dqn)

bench-tft:
	$(MAKE) $(if $(filter loss,$(ARGS)),bench-tft-loss ARGS="$(word 2,$(ARGS))",bench ARGS=tft)
