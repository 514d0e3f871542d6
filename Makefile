PROFILE ?= $(if $(filter replay,$(MAKECMDGOALS)),bench,demo)
PYTHON ?= python3
# An activated conda environment that has aetlab (see environment.yml) is used as it is.
VENV ?= $(if $(wildcard $(CONDA_PREFIX)/bin/aetlab),$(CONDA_PREFIX),.venv)
# `make PINS=` installs the newest versions that suit this machine, and keeps a torch that is already there.
PINS ?= constraints.txt
BIN := $(VENV)/bin
READY := $(VENV)/.aetlab-ready
OPTIONS = --profile "$(PROFILE)" $(if $(DATA),--data "$(DATA)") $(if $(ONLY),--only "$(ONLY)")
CLUSTER = $(if $(WORKERS),--workers $(WORKERS)) $(if $(SCHEDULER),--scheduler "$(SCHEDULER)")

.PHONY: reproduce replay reference validate test lint pytest smoke lab bench pins

reproduce: $(READY)
	$(BIN)/aetlab reproduce $(OPTIONS) $(CLUSTER)

replay: $(READY)
	$(BIN)/aetlab reproduce --replay $(OPTIONS)

# For maintainers: ship the scores of the notebooks that outputs/PROFILE has, and render bench's pages from them.
reference: $(READY)
	mkdir -p "scores/$(PROFILE)"
	for folder in "outputs/$(PROFILE)/scores"/*; do test -d "$$folder" || exit; \
		rm -rf "scores/$(PROFILE)/$${folder##*/}" && cp -R "$$folder" "scores/$(PROFILE)/" || exit; done
ifeq ($(PROFILE),bench)
	$(BIN)/aetlab reproduce --profile bench --replay --out outputs/bench
	cp outputs/bench/figures/00_claims.png docs/claims.png
endif

validate: $(READY)
	$(BIN)/aetlab validate $(OPTIONS)

# Tiny models gain nothing from a second thread. So pytest, the longest, runs beside the rest.
test: $(READY)
	$(if $(DATA),,OMP_NUM_THREADS=1) $(MAKE) --no-print-directory -j2 pytest lint smoke

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

pytest: $(READY)
	$(if $(DATA),AETLAB_TEST_DATA="$(DATA)") $(BIN)/pytest

smoke: $(READY)
	store=$$(mktemp -d) && trap 'rm -rf "$$store"' EXIT && \
		HF_HUB_OFFLINE=1 AETLAB_CACHE="$$store" $(BIN)/aetlab reproduce --profile smoke
	HF_HUB_OFFLINE=1 $(BIN)/aetlab validate --profile smoke

lab: $(READY)
	PATH="$(abspath $(BIN)):$$PATH" $(if $(DATA),AETLAB_DATA="$$(cd "$(DATA)" && pwd)") \
		jupyter lab --LabApp.default_url=/lab/tree/notebooks/00_overview.ipynb $(ARGS)

bench: $(READY)
ifdef OFFLINE
	for source in random-clip-vit-b16 random-albef; do \
		$(BIN)/aetlab bench --source $$source --set masked_lm=tiny-bert $(SET) || exit; done
else
	$(BIN)/aetlab bench --source clip-vit-b16 $(if $(SET),--set $(SET))
	$(BIN)/aetlab bench --source hf:google/vit-base-patch16-224 --limit 2
	$(BIN)/aetlab bench --describer hf:HuggingFaceTB/SmolVLM-256M-Instruct
endif

# Records the versions that are installed now as the ones to install.
pins: $(READY)
	$(BIN)/pip check
	{ echo "# Written by 'make pins'. The dependencies themselves are in pyproject.toml."; \
		$(BIN)/pip list --format=freeze --exclude aetlab --exclude pip; } > constraints.txt

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "aetlab needs Python 3.15 or later: make PYTHON=python3.15")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 15) and "$(VENV) has a Python older than 3.15. Delete it, and run make again.")'
	$(BIN)/pip install --quiet $(if $(PINS),--constraint $(PINS)) --editable ".[dev]" || { \
		echo "If a pinned package has no build for this Python or system, see 'Another torch' in docs/scale.md." >&2; exit 1; }
	touch $@
