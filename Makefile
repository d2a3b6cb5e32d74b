# coremltools has wheels for Python 3.11 to 3.13, so those come first.
PYTHON ?= $(shell for python in python3.13 python3.12 python3.11 python3.14 python3; do \
	$$python -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
# The release whose public Swift API must keep working.
RELEASE := 4d21dc8

.PHONY: demo test test-python test-like-a-mac test-swift test-swift-api lint format constraints record-release clean

demo: $(VENV)/.base
	$(BIN)/d3 demo

test: test-python test-swift

test-python: $(VENV)/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# A few tests that depend on the platform or the default precision. Any test takes the option.
test-like-a-mac: $(VENV)/.dev
	$(BIN)/pytest --like-a-mac $(addprefix tests/python/,test_like_a_mac.py cli/test_demo.py \
		test_examples.py::test_quickstart \
		compare/test_recordings.py::test_a_recording_stands_in_for_its_model)

# Without a swift that can build tests, these two only say so, unless CI is true.
test-swift: $(VENV)/.dev
	PYTHONPATH=tests/python $(BIN)/python -P -m swift.run

# It needs the git history and no Python package, and shares its build with test-swift.
test-swift-api: | $(BIN)/python
	PYTHONPATH=tests/python $(BIN)/python -P -m swift.api $(RELEASE)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Keeps every pin that still fits; UPGRADE=--upgrade moves them all. The CUDA packages are dropped,
# since only a build of torch that we avoid needs them.
constraints: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python -m uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--fork-strategy fewest --no-python-downloads --no-header --no-annotate --quiet \
		$(UPGRADE) --output-file constraints.txt
	grep -Ev '^(cuda-|nvidia-|triton=)' constraints.txt > constraints.tmp
	mv constraints.tmp constraints.txt

# Adds this commit to tests/released, which the tests then hold every later commit to.
record-release: $(VENV)/.dev
	PYTHONPATH=tests/python $(BIN)/python -P -m promises.record

clean:
	rm -rf $(VENV) .build .build-* dist

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "d3-apple needs Python 3.11 or later; install it, or set PYTHON." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	scripts/system_packages.sh $(BIN)/python
	touch $@

# torch goes in alone first, so that no other package picks a build of it.
$(VENV)/.dev: $(VENV)/.base constraints.txt
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
