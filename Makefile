PYTHON ?= python3
PYTHONS ?= python3.11 python3.13 conda-forge:3.14
VENV ?= .venv
BIN := $(VENV)/bin
FOLDERS := records policy tracer flight exchange controls evals tui cli
AGENTS ?= claude codex gemini opencode copilot aider mini

.PHONY: demo test test-fast test-lowest agents install-agents install-harbor lint install check-install conformance study undisturbed records screenshots docs clean

demo: install  ## Trace write-then-delete and open it in the TUI
	@$(BIN)/tracewake demo

test: $(VENV)/.dev  ## Run the tests
	$(BIN)/python -m pytest -n auto $(PYTEST_ARGS)

test-fast: $(VENV)/.dev  ## Run the tests that need neither root nor a system package
	$(BIN)/python -m pytest -n auto -m 'not (live or docker or browser or evals or fuzz)' $(PYTEST_ARGS)

agents: install-agents  ## Trace real coding agents, driven by a scripted model
	$(BIN)/python -m pytest -n auto tests/agents $(AGENTS:%=--agent=%) $(PYTEST_ARGS)

install-agents: $(VENV)/.dev  ## Install the pinned AGENTS in AGENTS_FOLDER, or else in build/agents
	$(BIN)/python tests/agents/install.py $(AGENTS)

HARBOR := build/harbor

install-harbor: $(HARBOR)/.installed  ## Install Harbor, which needs Python 3.12, for its tests

$(HARBOR)/bin/python:
	if $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))'; \
	then sh scripts/make-venv.sh $(PYTHON) $(HARBOR); \
	else micromamba create --quiet --yes --prefix "$(CURDIR)/$(HARBOR)" -c conda-forge python=3.12 pip; fi

# After .dev, because two editable installs at once would both write tracewake.egg-info.
$(HARBOR)/.installed: pyproject.toml | $(HARBOR)/bin/python $(VENV)/.dev
	$(HARBOR)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[harbor]'
	@touch $@

LOWEST := build/lowest

test-lowest:  ## Run the tests with the oldest version of each dependency that pyproject.toml allows
	sh scripts/make-venv.sh $(PYTHON) $(LOWEST)-uv
	$(LOWEST)-uv/bin/python -m pip install --quiet --disable-pip-version-check uv
	$(LOWEST)-uv/bin/uv venv --quiet --clear --seed --python $(LOWEST)-uv/bin/python $(LOWEST)
	$(LOWEST)-uv/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[dev]'
	$(LOWEST)/bin/python -m pytest -n auto $(PYTEST_ARGS)

# mypy and import-linter cannot follow the package-dir mapping, so they are given links.
lint: $(VENV)/.dev  ## Check style, types and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/types/tracewake
	@for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/types/tracewake/$$folder; done
	MYPYPATH=build/types $(BIN)/mypy --strict -p tracewake
	PYTHONPATH=build/types $(BIN)/lint-imports --no-cache

install: $(VENV)/.installed  ## Make the virtual environment
	@$(BIN)/python -m compileall -q $(FOLDERS)

$(VENV)/.installed: pyproject.toml setup.py $(wildcard tracer/_compiled/*.[ch])
	sh scripts/make-venv.sh $(PYTHON) $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

check-install:  ## Install the last commit in every supported way, and use it
	$(PYTHON) scripts/check_install.py $(PYTHONS)

records: install  ## Record the shipped lessons again, from real runs
	$(BIN)/python scripts/record_lessons.py

docs: install  ## Generate the command reference and the page on syscalls again
	$(BIN)/python scripts/command_reference.py
	$(BIN)/python scripts/coverage_page.py

screenshots: $(VENV)/.dev  ## Take the documentation's pictures again, from real runs
	$(BIN)/python tests/agents/install.py claude
	$(BIN)/python scripts/screenshots.py

# pip checks the hash first. This archive has no setup.py, so reading its metadata runs none of its code.
EVALARC := build/conformance/evalarc-0.22.0.tar.gz
EVALARC_SHA256 := dd23c9e5d85d38f1720add731725539fb7c1a152180cb95c20c2fe0898efc2c6

conformance: install $(EVALARC)  ## Import EvalArc's published controls, and compare the verdicts
	$(BIN)/python scripts/conformance.py $(EVALARC) $(EVALARC_SHA256)

$(EVALARC): | $(VENV)/.installed
	@mkdir -p $(@D)
	@echo 'evalarc==0.22.0 --hash=sha256:$(EVALARC_SHA256)' > $(@D)/pin.txt
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --no-deps --no-binary evalarc \
		--require-hashes --requirement $(@D)/pin.txt --dest $(@D)

LLAMA := $(CURDIR)/build/llama.cpp

study: install  ## Run the studies on a local model, as in make study MODEL=OWNER/NAME
	@test -n "$$MODEL" || { echo "name a model on the hub, or its folder: make study MODEL=OWNER/NAME"; exit 2; }
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[study]'
	@PATH="$$PATH:$(LLAMA)/bin"; \
	if ! command -v llama-server >/dev/null && conda=$$(command -v micromamba || command -v conda); then \
		"$$conda" create --quiet --yes --prefix "$(LLAMA)" --override-channels -c conda-forge llama.cpp; \
	fi; \
	$(BIN)/tracewake study --model "$$MODEL" --out build/studies $(STUDY_ARGS)

undisturbed: bench-undisturbed  ## Compare real workloads traced and untraced; BENCH_ARGS=--enforce enforces

bench-%: $(VENV)/.dev install  ## Run benchmarks/NAME.py, as in make bench-tui
	$(BIN)/python benchmarks/$*.py $(BENCH_ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info
