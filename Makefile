# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.15.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow check docs benchmark

demo: $(VENV)/product
	$(BIN)/python -c 'import hazardry as hz; hz.datasets.colon().query("etype == 2").to_csv("deaths.csv")'
	$(BIN)/hazardry report deaths.csv "Surv(time / 365.25, status) ~ rx + scale(age)" \
		--time-unit years --comparator rx=Obs --title "Survival after surgery for colon cancer" --output report.html

# A file's tests share fits and kernels, so one worker takes them all.
test: $(VENV)/tools
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-slow: $(VENV)/tools
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile -m slow

check: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/product
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	$(BIN)/mkdocs build --quiet

benchmark: $(VENV)/product
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/product
