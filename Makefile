PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-all lint bench constraints

demo: .venv/ready
	$(BIN)/lmchoice pick HuggingFaceTB/SmolLM2-360M-Instruct \
		"Is the sun a planet? Answer yes or no." --option yes --option no

test: .venv/ready
	$(BIN)/pytest -m 'not slow'

test-slow: .venv/ready
	$(BIN)/pytest -m slow

test-all: test test-slow

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One at a time with, for example, `make bench BENCH=pick`. `gpu` and `fit_calibration` run if named.
BENCH ?= pick tables natural free many live search surveys evaluate numbers served fit lotteries decisions commands
bench: .venv-bench/ready
	set -e; for name in $(BENCH); do .venv-bench/bin/python -m bench.$$name; done

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

# The peers have pins of their own, so they get an environment of their own.
.venv-bench/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -e '.[bench]' \
		$$(grep -E '^(torch|transformers|numpy|pymc|nutpie)==' constraints.txt)
	touch $@

constraints:
	{ echo '# The development environment. `make constraints` rewrites this from .venv.'; \
	  $(BIN)/pip list --format freeze --exclude-editable --exclude pip | sed 's/+cpu$$//'; \
	} > constraints.txt
