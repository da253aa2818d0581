PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart test lint models docs

install: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed

quickstart: install
	PATH="$(CURDIR)/$(BIN):$$PATH" bash docs/quickstart.sh

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/reference/generate.py

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
		--no-loadscope-reorder

# Tests never download: those that need a pretrained model skip until this has run.
models: .venv/.installed-dev
	$(BIN)/python tests/pretrained_models.py
