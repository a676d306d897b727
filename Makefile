# Every target sets up what it needs, in .venv* and .aws-sam.

PYTHON ?= python3
# Building for Lambda needs Lambda's version. PYENV_VERSION lets a pyenv shim find it.
PYTHON313 ?= PYENV_VERSION=3.13 python3.13
# The port that env.json names.
PORT = 5000
ENDPOINT = http://127.0.0.1:$(PORT)

# Without bytecode, each of the tests' many processes would compile Rota afresh.
unexport PYTHONDONTWRITEBYTECODE

# The last release, which tests/upgrade upgrades from.
RELEASE = c17b944ca281c4e53129f207a102dc34feb35635
# The API is to be no slower than this one's.
FIRST_RELEASE = dec3006284181bc861648607f6034dc714c749bb

BIN := .venv/bin
# Most of what is installed is never imported, so it is compiled only when it is.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
SAM := SAM_CLI_TELEMETRY=0 PATH="$(CURDIR)/.venv-lambda/bin:$$PATH" .venv-sam/bin/sam
COMPILE := .venv-uv/bin/uv pip compile --quiet --universal --custom-compile-command "make lock"
HOST_ARCHITECTURE := $(if $(filter arm64 aarch64,$(shell uname -m)),arm64,x86_64)

.PHONY: help demo test lint format docs invoke emulator table validate build deploy test-stack \
	test-slow test-frameworks test-model simulate chaos bench lock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-15s %s\n", $$1, $$2}' Makefile

demo: .venv/.runtime ## Run the starter agent offline, on a fresh SQLite file
	rm -rf .rota/demo .rota/demo.db*
	ROTA_URL= $(BIN)/rota init .rota/demo
	ROTA_URL= ROTA_DB=.rota/demo.db $(BIN)/rota tick .rota/demo

test: .venv/.dev .venv-released/.ready ## Run the tests
	$(BIN)/pytest --numprocesses 2 $(ARGS)

test-slow: .venv/.dev ## Run the tests that kill servers at length, or build with pip
	$(BIN)/pytest --numprocesses 2 -m slow $(ARGS)

lint: .venv/.dev ## Check style, types, layers and the template
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint template.yaml

format: .venv/.dev ## Format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: .venv/.dev ## Write the generated reference, and the YAML's schema
	$(BIN)/python -m scripts.reference

invoke: .venv/.dev ## Run the three functions on events/, against a moto server
	$(BIN)/python -m scripts.invoke

emulator: .venv/.dev ## Serve moto on loopback at PORT, for `sam local invoke`
	$(BIN)/python -m scripts.emulator $(PORT)

table: .venv/.runtime ## Create the template's table at ENDPOINT, which must be on this machine
	$(BIN)/python -m scripts.create_table $(ENDPOINT)

validate: .venv-sam/.ready ## Run `sam validate --lint`
	$(SAM) validate --lint --region us-east-1

build: .venv-sam/.ready .venv-lambda/.ready ## Run `sam build`
	$(SAM) build

deploy: build .venv/.runtime ## Build, then run `sam deploy` with your AWS credentials
	SAM_CLI_TELEMETRY=0 $(BIN)/python -m scripts.sam_deploy .venv-sam/bin/sam $(ARGS)

# arm64 code runs only on arm64, so the tests get a second build, for this machine's processor.
test-stack: build .venv/.dev .venv-ministack/.ready ## Deploy to ministack and run the artifact
	sed 's/\[arm64\]/[$(HOST_ARCHITECTURE)]/' template.yaml > .aws-sam/host.yaml
	$(SAM) build --template .aws-sam/host.yaml --base-dir . --build-dir .aws-sam/host \
		--config-file "$(CURDIR)/samconfig.toml"
	$(BIN)/pytest -m built tests/stack $(ARGS)

test-frameworks: .venv-frameworks/.ready .venv-crewai/.ready ## Cap, kill and hold real frameworks' agents
	PYTHONPATH=src .venv-frameworks/bin/pytest -m frameworks -k 'not crewai' tests/frameworks $(ARGS)
	PYTHONPATH=src .venv-crewai/bin/pytest -m frameworks -k crewai tests/frameworks $(ARGS)

test-model: .venv-frameworks/.ready ## Have a real model call a tool; ARGS="URL --name MODEL" of a local server
	PYTHONPATH=src .venv-frameworks/bin/python -m tests.frameworks.real_model $(ARGS)

simulate: .venv/.dev ## Simulate a million slots under faults
	$(BIN)/python -m tests.simulation --slots 1000000 $(ARGS)

chaos: .venv/.dev ## Kill real workers at random, and audit the history
	$(BIN)/python -m tests.chaos.storm $(ARGS)

bench: .venv/.peers .venv-litellm/.ready .venv-released/.ready .venv-first/.ready ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

lock: .venv-uv/.ready ## Refresh the lock files; ARGS=--upgrade takes newer versions
	$(COMPILE) $(ARGS) --python-version 3.11 pyproject.toml --group dev -o requirements.lock
	$(COMPILE) $(ARGS) --python-version 3.11 --group peers -c requirements.lock -o scripts/locks/peers.lock
	$(COMPILE) $(ARGS) --python-version 3.11 --group sam -o scripts/locks/sam.lock
	$(COMPILE) $(ARGS) --python-version 3.11 pyproject.toml --group frameworks -o scripts/locks/frameworks.lock
	$(COMPILE) $(ARGS) --python-version 3.11 --no-universal pyproject.toml --group crewai -o scripts/locks/crewai.lock
	$(COMPILE) $(ARGS) --python-version 3.11 --group litellm -o scripts/locks/litellm.lock
	$(COMPILE) $(ARGS) --python-version 3.13 --group ministack -o scripts/locks/ministack.lock
	$(COMPILE) $(ARGS) --python-version 3.13 --group lambda -o scripts/locks/lambda.lock
	$(PYTHON) -m scripts.lambda_requirements

# pip is the last thing that venv writes, so a half-made environment is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Rota needs Python 3.11 or later. Try: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/python $(INSTALL) --constraint requirements.lock --editable .
	@touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python $(INSTALL) --requirement requirements.lock
	@touch $@

.venv/.peers: scripts/locks/peers.lock .venv/.dev
	$(BIN)/python $(INSTALL) --requirement $<
	@touch $@

TOOL_PYTHON = $(PYTHON)
.venv-lambda/.ready .venv-ministack/.ready: TOOL_PYTHON = $(PYTHON313)
.venv-%/.ready: scripts/locks/%.lock
	$(TOOL_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(INSTALL) --requirement $<
	@touch $@

# It borrows the packages of .venv, so it is made in seconds. Without it, tests/upgrade is skipped.
.venv-released/.ready: Makefile | .venv/.dev
	-$(BIN)/python -m scripts.install_release $(RELEASE) $(@D) && touch $@

.venv-first/.ready: Makefile | .venv/.dev
	-$(BIN)/python -m scripts.install_release $(FIRST_RELEASE) $(@D) && touch $@

.venv-uv/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) uv
	@touch $@
