BIN := .venv/bin
READY := .venv/ready
# LONG=1 adds the tests that are marked `long`, and the programs that only they need.
MARKERS := $(if $(LONG),,-m 'not long')
DEMO_OUT := runs/demo-$(shell date +%Y%m%d-%H%M%S)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
FEW_MAPS := --set driving.maps_per_stratum=4

.PHONY: setup demo docs pretrained test test-all tools pytest installed chaos lint format stubs lock

setup: $(READY)

$(READY): requirements.lock pyproject.toml
	@python=$$(PYTHON="$(PYTHON)" scripts/find-python) && { test -x $(BIN)/pip || "$$python" -m venv --clear .venv; }
	@echo "Installing the locked packages into .venv; this takes a few minutes"
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements.lock
	@# pip would compile on one core, and the packages' own tests too. Some ship files that are not for this Python.
	@$(BIN)/python -m compileall -qq -j 0 -x 'site-packages/.*/tests/' .venv/lib || true
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

demo: $(READY)
	$(BIN)/fleetgate run --preset quick --out $(DEMO_OUT)
	@printf '\nBefore and after, on the twin\n'
	$(BIN)/fleetgate evaluate $(DEMO_OUT) --against initial --engine twin $(FEW_MAPS) --gif $(DEMO_OUT).gif
	@printf '\nA short check in MetaDrive, beside the starting model of the published method\n'
	$(BIN)/fleetgate evaluate $(DEMO_OUT) --against theta_0 --episodes 2 $(FEW_MAPS)
	@printf '\nOpen %s to watch it drive. To see why each client got its weight, run\n  %s\n%s\n' $(DEMO_OUT).gif \
		'$(BIN)/fleetgate dashboard $(DEMO_OUT)' 'It opens your browser, and prints a link that signs you in.'

# The shipped driver: a long run, and then a short one with small steps and a higher price on near misses.
pretrained: $(READY)
	$(BIN)/fleetgate run --out runs/pretrained-long --set rounds=1400 --set release.enabled=false --set defence.enabled=false \
		--set fleet.gamma=0.993 --set fleet.accident_cost=5 --set fleet.multiplier_max=1.5
	$(BIN)/fleetgate export runs/pretrained-long --model runs/pretrained-long.safetensors
	$(BIN)/fleetgate run --out runs/pretrained --set initial_model=runs/pretrained-long.safetensors --set seed=1 \
		--set rounds=130 --set release.enabled=false --set defence.enabled=false --set fleet.learning_rate=4e-4 --set fleet.least_sigma=1 \
		--set fleet.gamma=0.993 --set fleet.accident_cost=2.5 --set fleet.multiplier_min=3 --set fleet.multiplier_max=3
	$(BIN)/fleetgate export runs/pretrained --model runs/pretrained.safetensors --onnx runs/pretrained.onnx --measure train

# Lint and the wheel's tests use one core, so they run beside the other tests.
test: $(READY)
	@$(MAKE) --no-print-directory --jobs 3 pytest lint installed

test-all:
	@$(MAKE) --no-print-directory test LONG=1

tools:
	@scripts/fetch-tools $(if $(LONG),--all)

# Three processes keep two cores busy, since the tests of the services mostly wait.
pytest: $(READY) tools
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(MARKERS)

# The built wheel, and Flower beside it.
installed: $(READY)
	scripts/install-wheel .tools/wheel
	.tools/wheel/bin/python -m pytest --quiet tests/installed $(MARKERS)

docs: $(READY)
	$(BIN)/mkdocs build --quiet
	@echo "Open site/index.html"

chaos: $(READY) tools
	$(BIN)/pytest tests/services/test_chaos.py --capture no --long-chaos $(or $(SEED),1)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/stubs.py --check

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

stubs: $(READY)
	$(BIN)/python scripts/stubs.py

# Resolves afresh, but keeps PyTorch's pin, and protobuf at the oldest major version that the stubs must load under.
# Typer stays at the newest that Flower takes, which loses its arguments' help under Click 8.5.
lock:
	@python=$$(PYTHON="$(PYTHON)" scripts/find-python) && "$$python" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet $$(grep '^torch==' requirements.lock) 'protobuf<7' 'typer<0.21' 'click<8.5' --editable '.[dev]'
	$(BIN)/python -m pip freeze --exclude-editable | grep -vE '^(nvidia|cuda|triton)' | sed 's/+.*//' > requirements.lock
