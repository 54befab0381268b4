# From this directory:  conda env create -f environment.yml  &&  conda activate slicer-ae
name: slicer-ae
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:  # conda-forge's TensorFlow is too old
      - -c constraints.txt
      - tensorflow  # with an NVIDIA GPU on Linux: tensorflow[and-cuda]
      - keras
      - -e .[lab]
