PYTHON ?= python3
UV := $(shell command -v uv || echo .cache/uv/bin/uv)
BIN := .venv/bin

# Container images often set it, and each Raven that a test starts would then compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-real lint docs phrases bench

setup: $(UV)
	@$(UV) sync --quiet --all-packages --python $(PYTHON)

.cache/uv/bin/uv:
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install --quiet uv

demo: setup
	@$(BIN)/python demo/run.py

test: setup
	$(BIN)/pytest --quiet --numprocesses auto --ignore tests/real

test-real: setup
	$(BIN)/pytest --verbose --timeout 900 tests/real

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy raven_kernel/src raven_plugins/*/*/src
	$(BIN)/raven trajectory regression validate --all

docs: setup
	$(BIN)/python tests/support/hook_reference.py

phrases: setup
	$(BIN)/python tests/support/phrases.py

bench: setup
	$(BIN)/python benchmarks/run.py
