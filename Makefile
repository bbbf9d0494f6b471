PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/.installed
	$(BIN)/pairsight demo

test: .venv/.installed-dev .venv/.browser .venv/.latex
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ .venv/.installed

# The browser tests use the system's Chromium, or else Playwright's own.
.venv/.browser: | .venv/.installed-dev
	command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { [ "$$(id -u)" = 0 ] && apt-get update && apt-get install --yes chromium; } \
		|| $(BIN)/playwright install chromium
	touch $@

# One test compiles a table. Without TeX it is skipped, except where CI is set.
.venv/.latex: | .venv/.installed-dev
	{ command -v pdflatex && kpsewhich booktabs.sty; } \
		|| { [ "$$(id -u)" = 0 ] && apt-get update && apt-get install --yes \
			--no-install-recommends texlive-latex-base texlive-latex-recommended; } \
		|| { echo "No pdflatex with booktabs, so no table can be compiled."; [ -z "$$CI" ]; }
	touch $@
