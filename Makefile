PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test check docs notebooks benchmark

lab: .venv/.installed
	$(BIN)/profnb lab $(PROFILE)

test: .venv/.installed
	$(BIN)/python -m pytest -n 2 --dist loadfile

check: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed
	$(BIN)/python -m docs.tools

notebooks: .venv/.installed
	$(BIN)/python notebooks/execute.py

benchmark: .venv/.installed
	$(BIN)/python -m benchmarks

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
