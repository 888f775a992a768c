PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint test-slow

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/weightport demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

# One target at a time, or several with `make -j2 fuzz`. Corpora and failing inputs stay in build/fuzz.
FUZZ_SECONDS ?= 600
FUZZ_TARGETS := $(addprefix fuzz-,pickles zips headers protobufs graphs keras)
.PHONY: fuzz $(FUZZ_TARGETS)

fuzz: $(FUZZ_TARGETS)

build/fuzz/.seeded: fuzz/seeds.py $(INSTALLED)
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m fuzz.seeds build/fuzz
	touch $@

$(FUZZ_TARGETS): fuzz-%: build/fuzz/.seeded
	$(BIN)/python -m fuzz.readers build/fuzz/$* -max_total_time=$(FUZZ_SECONDS) -max_len=32768 -len_control=0 \
		-timeout=120 -rss_limit_mb=300 -print_final_stats=1 -artifact_prefix=build/fuzz/$*-

.PHONY: benchmark-data
benchmark-data: $(INSTALLED)
	$(BIN)/python -m benchmarks.check_data

.PHONY: benchmark-detector benchmark-waits
benchmark-detector: $(INSTALLED)
	$(BIN)/python -m benchmarks.detector_speed --device $(or $(DEVICE),cpu)

benchmark-waits: $(INSTALLED)
	$(BIN)/python -m benchmarks.device_waits --device $(or $(DEVICE),cpu)

# Needs no network, so it builds no .venv: without one it takes $(PYTHON), and the wheels that
# `make gpu-check-wheels` fetched beforehand.
WHEELS := build/wheels
CHECKING_PYTHON = $(or $(wildcard $(BIN)/python),$(PYTHON))
RESULTS ?= build/gpu-check
.PHONY: gpu-check gpu-check-wheels
gpu-check:
	-$(if $(wildcard $(WHEELS)/*.whl),$(CHECKING_PYTHON) -m pip install --quiet --no-index --no-deps --no-compile \
		--upgrade --target build/site $(WHEELS)/*.whl)
	PYTHONPATH=$(CURDIR)$(if $(wildcard $(WHEELS)/*.whl),:$(CURDIR)/build/site)$(if $(PYTHONPATH),:$(PYTHONPATH)) \
		$(CHECKING_PYTHON) -m benchmarks.gpu_check --device $(or $(DEVICE),cuda) --output $(RESULTS)

# What a usual image for machine learning lacks, for Linux on x86-64.
FOR_PYTHON ?= 3.12
LACKING ?= beautifulsoup4 soupsieve defusedxml isal pycocotools trimesh
gpu-check-wheels:
	rm -rf $(WHEELS)
	$(CHECKING_PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --python-version $(FOR_PYTHON) \
		$(addprefix --platform manylinux,_2_28_x86_64 _2_17_x86_64 2014_x86_64) --dest $(WHEELS) $(LACKING)

.PHONY: benchmark-large
benchmark-large: $(INSTALLED)
	$(BIN)/python -m benchmarks.large_images --narrow

.PHONY: benchmark-refusals
benchmark-refusals: $(INSTALLED)
	$(BIN)/python -m benchmarks.refusals

# Installs the real frameworks into .peers on first use, with micromamba.
.PHONY: test-peers
test-peers: $(INSTALLED)
	$(BIN)/pytest -m peers

.PHONY: docs
docs: $(INSTALLED)
	$(BIN)/python -m tests.project.generated_pages

# The manual as a searchable site, in build/manual. `.venv/bin/mkdocs serve` shows it.
.PHONY: site
site: $(INSTALLED)
	$(BIN)/mkdocs build

# DATA is a folder that holds bccd, glue_tubes and coco_person.
.PHONY: benchmark-accuracy
benchmark-accuracy: $(INSTALLED)
	$(BIN)/python -m benchmarks.accuracy box $(DATA)/bccd --with detectron2 --with sgd --with adamw --seed 0 --seed 1
	$(BIN)/python -m benchmarks.accuracy box $(DATA)/bccd --with detectron2-adamw
	$(BIN)/python -m benchmarks.accuracy box $(DATA)/bccd --head cascade
	$(BIN)/python -m benchmarks.accuracy box $(DATA)/bccd --body swin --with adamw --with wired
	$(BIN)/python -m benchmarks.accuracy box $(DATA)/bccd --body dinov2 --with adamw --with wired
	$(BIN)/python -m benchmarks.one_stage_accuracy retinanet $(DATA)/bccd
	$(BIN)/python -m benchmarks.one_stage_accuracy fcos $(DATA)/bccd --steps 150
	$(BIN)/python -m benchmarks.accuracy keypoint $(DATA)/glue_tubes
	$(BIN)/python -m benchmarks.accuracy mask $(DATA)/coco_person
	$(BIN)/python -m benchmarks.accuracy mask $(DATA)/coco_person --body swin --with adamw --with wired --steps 300
	$(BIN)/python -m benchmarks.accuracy mask $(DATA)/coco_person --body dinov2 --with adamw --with wired --steps 300

# SCORES is one or more coco_results.json that `evaluate` wrote for BCCD's validation split.
.PHONY: benchmark-analysis benchmark-onnx
benchmark-analysis: $(INSTALLED)
	$(BIN)/pip install --quiet supervision tidecv
	$(BIN)/python -m benchmarks.error_analysis $(DATA)/bccd $(SCORES)

# RUN is a detector that was trained on BCCD. `make bench` includes this when it is given DATA.
RUN ?= runs/benchmark-onnx
benchmark-onnx: $(INSTALLED)
	test -e $(RUN) || $(BIN)/weightport finetune hf://timm/resnet18.a1_in1k --data $(DATA)/bccd -o $(RUN) \
		--steps 120 --val-every 120 --batch-size 2 --image-size 240 --rois 128
	$(BIN)/python -m benchmarks.onnx_precision $(RUN) $(DATA)/bccd

bench: $(if $(DATA),benchmark-onnx)

# These read third-party photos from $WEIGHTPORT_SHARED/data. The first can do without.
.PHONY: benchmark-verify benchmark-diagnosis
benchmark-verify: $(INSTALLED)
	$(BIN)/python -m benchmarks.verify_speed

benchmark-diagnosis: $(INSTALLED)
	$(BIN)/python -m benchmarks.diagnosis faults
	$(BIN)/python -m benchmarks.diagnosis healthy
	$(BIN)/python -m benchmarks.transformer_faults faults
	$(BIN)/python -m benchmarks.transformer_faults healthy
	$(BIN)/python -m benchmarks.repair

# DATA is a folder that holds pix3d.
.PHONY: benchmark-mesh
benchmark-mesh: $(INSTALLED)
	$(BIN)/python -m benchmarks.mesh_training runs/mesh-solids
	$(BIN)/python -m benchmarks.mesh_training runs/mesh-pix3d --overfit $(DATA)/pix3d/pix3d.json

# Speed and memory, each against a peer in the same run. Run it on an idle machine.
.PHONY: bench benchmark-convert
bench: benchmark-convert benchmark-diff benchmark-verify benchmark-detector benchmark-waits benchmark-data

.PHONY: benchmark-diff
benchmark-diff: $(INSTALLED)
	$(BIN)/python -m benchmarks.diff_speed

benchmark-convert: $(INSTALLED)
	$(BIN)/python -m benchmarks.conversion_speed

# Every model of the frameworks' zoos, into docs/census.md. Installs the frameworks as test-peers does.
.PHONY: census
census: $(INSTALLED) $(if $(MODELS),,census-timm)
	$(BIN)/python -m benchmarks.census $(MODELS)

# Every architecture of timm's that has pretrained weights, into docs/census-timm.md.
.PHONY: census-timm timm-index
census-timm: $(INSTALLED)
	$(BIN)/python -m benchmarks.timm_census $(MODELS)

# After upgrading timm.
timm-index: $(INSTALLED)
	$(BIN)/python -m tests.project.timm_index

# `map` and `diff` on pairs of real implementations. Keras runs on torch.
.PHONY: benchmark-pairs
benchmark-pairs: $(INSTALLED)
	$(BIN)/pip install --quiet keras
	$(BIN)/python -m benchmarks.pairs
	$(BIN)/python -m benchmarks.pairs --held-out
