PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
PYTEST := $(BIN)/pytest $(ARGS)

.PHONY: demo test lint lock

demo: $(READY)
	@$(BIN)/airflow-volcano demo $(ARGS)

test: $(READY)
	$(PYTEST) -n 4 -m "not slow and not live"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.10 \
		--no-header --no-annotate -o requirements.lock

# uv is only here for speed. pip takes over where uv can't reach the index that pip is set up for.
$(READY): pyproject.toml requirements.lock
	@echo "Installing into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -q uv
	@$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements.lock -e . \
		|| $(BIN)/pip install -q -r requirements.lock -e .
	@touch $@
