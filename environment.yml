# The development environment. `make env` builds it in .conda/.
name: sgg_d2
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - detectron2 0.6.* cpu*
  - pytorch 2.10.* cpu*
  - torchvision
  - fvcore
  - iopath >=0.1.9
  - pycocotools
  - numpy 2.*
  - py-opencv * headless*
  - pillow
  - h5py
  - defusedxml
  - matplotlib-base
  - networkx
  - tabulate
  - tqdm
  - huggingface_hub
  - transformers 5.*
  - timm 1.*
  - spacy 3.8.*
  - spacy-model-en_core_web_sm
  - nltk
  - onnx
  - onnxruntime * *cpu*
  - scikit-image  # For the sample photographs of `make graphs`.
  - pip
  - setuptools >=77
  # Checks
  - hypothesis
  - pytest
  - pytest-xdist
  - scipy
  - selenium
  - ruff
  - mypy
