# The first Python that is one of 3.11 to 3.14, for which every dependency has wheels.
FITS := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c '$(FITS)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: run follow test lint
run: .venv/core
	$(BIN)/engine run graph.yaml

follow: .venv/viewer
	test -f demo/graph.yaml || $(BIN)/engine init demo --follow
	$(BIN)/engine run demo/graph.yaml

test: .venv/all
	$(BIN)/pytest -n auto

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(or $(PYTHON),$(error No Python 3.11 to 3.14 was found. Install one, or name it: make PYTHON=PATH)) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/viewer: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[viewer]"
	touch $@ .venv/core

.venv/all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[train,viewer,tobii,dev]"
	touch $@ .venv/core
