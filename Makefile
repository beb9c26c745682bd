PYTHON ?= python3
# `make test-live AIRFLOW=3.4` uses .venv-3.4 and requirements-3.4.lock. So does every other target.
VENV := .venv$(AIRFLOW:%=-%)
LOCK := requirements$(AIRFLOW:%=-%).lock
BIN := $(VENV)/bin
READY := $(VENV)/ready
PYTEST := $(BIN)/pytest $(ARGS)
COMPILE := $(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --no-header --no-annotate

.PHONY: install demo playground test test-slow test-apiserver test-live chaos bench lint lock

install: $(READY)

demo: $(READY)
	@$(BIN)/airflow-volcano demo $(ARGS)

playground: $(READY)
	@$(BIN)/airflow-volcano playground $(ARGS)

test: $(READY)
	$(PYTEST) -n 4 -m "not slow and not live"

test-slow: $(READY)
	$(PYTEST) -n 5 -m "slow and not live"

test-apiserver: $(READY)
	$(PYTEST) -n 3 --cluster=apiserver -m "on_cluster and not slow and not live" \
		tests/cli tests/cluster tests/examples/test_shards.py tests/hooks tests/kinds/batch tests/kinds/test_contract.py \
		tests/kinds/test_without_controllers.py tests/lifecycle tests/operators tests/sandbox/test_admission.py \
		tests/sandbox/test_api.py --ignore tests/lifecycle/telemetry

test-live: $(READY)
	$(PYTEST) -m live

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The package apache-airflow has no code, and its newest release asks for the core of 3.3.
lock:
	$(COMPILE) --python-version 3.10 -o requirements.lock
	printf 'apache-airflow-core==3.4.*\napache-airflow-task-sdk==1.4.*\n' \
		| $(COMPILE) --python-version 3.11 --override /dev/stdin -o requirements-3.4.lock

# uv is only here for speed. pip takes over where uv can't reach the index that pip is set up for.
$(READY): pyproject.toml $(LOCK)
	@echo "Installing into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install -q uv
	@$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode --no-deps -r $(LOCK) -e . \
		|| $(BIN)/pip install -q --no-deps -r $(LOCK) -e .
	@touch $@
