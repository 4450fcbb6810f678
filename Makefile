ENV := $(CURDIR)/.conda
BIN := .conda/bin
READY := .conda/.ready
# The tests' models are too small to gain from threads, so two processes share the files instead.
PYTEST := PATH="$(ENV)/bin:$$PATH" OMP_NUM_THREADS=1 \
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: env graphs demo test test-all lint vrd

env: $(READY)

$(READY): environment.yml pyproject.toml setup.py
	python3 tools/create_env.py environment.yml "$(ENV)"
	@# conda-forge's ijson lacks the C parser that makes large files quick to read.
	$(BIN)/python -m pip install --quiet ijson
	$(BIN)/python -m pip install --quiet --no-deps pycocoevalcap
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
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
