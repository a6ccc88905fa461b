PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint
run: .venv/core
	$(BIN)/engine run graph.yaml

test: .venv/all
	$(BIN)/pytest -n auto

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[train,viewer,tobii,dev]"
	touch $@ .venv/core
