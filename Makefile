# `make env` builds .conda/, for the CPU. `make env GPU=1` builds .venv-gpu/ with pip, and from then
# on the other targets use that, unless they are given GPU=0. See docs/install.md.
VENV := .venv-gpu
ifneq ($(filter-out env,$(MAKECMDGOALS)),)
GPU ?= $(if $(wildcard $(VENV)/.ready),1)
endif
FOLDER := $(if $(filter 1,$(GPU)),$(VENV),.conda)
ENV := $(CURDIR)/$(FOLDER)
BIN := $(FOLDER)/bin
READY := $(FOLDER)/.ready
# The tests' models are too small to gain from threads, so two processes share the files instead.
PYTEST := PATH="$(ENV)/bin:$$PATH" OMP_NUM_THREADS=1 \
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: env graphs demo test test-all lint vrd

env: $(READY)

.conda/.ready: environment.yml pyproject.toml setup.py
	python3 tools/create_env.py environment.yml "$(ENV)"
	@# conda-forge's ijson lacks the C parser that makes large files quick to read.
	$(BIN)/python -m pip install --quiet ijson
	$(BIN)/python -m pip install --quiet --no-deps pycocoevalcap
	@# The extras `serve` and `ray`, and the two libraries with which the tests open our tables.
	$(BIN)/python -m pip install --quiet fastapi uvicorn "ray[data]<2.64" duckdb pandas
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# For `make env GPU=1`, both are arguments of `pip install`, and naming either installs it anew.
# TORCH may pin versions, as in TORCH="torch==2.9.1 torchvision==0.24.1", or add pytorch.org's
# --index-url for an older driver. DETECTRON2 may be a checkout's folder, or the URL with @COMMIT.
TORCH := torch torchvision
DETECTRON2 := git+https://github.com/facebookresearch/detectron2.git
ifneq ($(origin TORCH) $(origin DETECTRON2),file file)
.PHONY: $(VENV)/.detectron2
endif

$(VENV)/.detectron2:
	rm -f $@ $(VENV)/.ready
	python3 -m venv $(VENV)
	echo '*' > $(VENV)/.gitignore
	@# pip would keep a release of another build, and a detectron2 that was compiled against that.
	$(BIN)/python -m pip uninstall --quiet --yes detectron2 $(if $(filter file,$(origin TORCH)),,torch torchvision)
	@# setuptools 82 has no pkg_resources, by which detectron2's zoo finds its configs.
	$(BIN)/python -m pip install "setuptools>=77,<82" wheel ninja
	$(BIN)/python -m pip install $(TORCH)
	@# With the GPU hidden it compiles no CUDA code, which we do not use, and so needs no nvcc.
	CUDA_VISIBLE_DEVICES= PATH="$(ENV)/bin:$$PATH" \
		$(BIN)/python -m pip install --no-build-isolation --no-cache-dir $(DETECTRON2)
	touch $@

$(VENV)/.ready: $(VENV)/.detectron2 pyproject.toml setup.py
	$(BIN)/python -m pip install --no-build-isolation --editable ".[detr,meteor,nltk,onnx,ray,serve,timm]" \
		duckdb pandas scikit-image hypothesis pytest pytest-xdist scipy selenium ruff mypy
	$(BIN)/sgg-d2 doctor
	touch $@

# Without IMAGES, it takes photographs that scikit-image carries.
SAMPLES := astronaut.png camera.png coffee.png motorcycle_left.png
SAMPLE_FOLDER = $(shell $(BIN)/python -c "import skimage.data; print(skimage.data.data_dir)")
graphs: env
	$(BIN)/sgg-d2 predict --output "$${OUT:-output/graphs}" \
		$(if $(IMAGES),-- "$$IMAGES",$(patsubst %,"$(SAMPLE_FOLDER)/%",$(SAMPLES)))

demo: env
	$(BIN)/sgg-d2 demo

test: env
	$(PYTEST) -m "not slow"

test-all: env
	$(PYTEST)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy sgg_d2

# `make vrd DATA=FOLDER` trains and tests the best recipe for a folder in VRD's format.
# MORE has further annotations, without images. A part of them is held out for `auto` to choose on.
VRD_predcls = $(if $(MORE),layoutnet_predcls,motifs_predcls_R_18)
VRD_sgcls = sgcls_dinov2
VRD_CONFIG = $(VRD_$(shell echo "$(or $(TASK),predcls)" | tr A-Z a-z))
AS_LIST := $(BIN)/python -c "import sys; print(sys.argv[1:])"
vrd: env
	@test -n "$$DATA" -a -n "$(VRD_CONFIG)" || { echo "usage: make vrd DATA=FOLDER [OUT=FOLDER]" \
		"[MORE=FILE.jsonl] [TASK=predcls|sgcls]" >&2; exit 2; }
	$(BIN)/python tools/train_net.py --config-file configs/vrd/$(VRD_CONFIG).yaml \
		DATASETS.TRAIN "$$($(AS_LIST) "$$DATA:train" $(if $(MORE),"$$MORE"))" \
		DATASETS.VAL "$$DATA:val" DATASETS.TEST "$$DATA:test" OUTPUT_DIR "$${OUT:-output/vrd}" \
		$(if $(MORE),MODEL.DEBIAS.AUTO.HELD_OUT 0.12)
