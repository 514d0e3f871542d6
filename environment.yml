# conda env create -f environment.yml, from the root of the checkout.
name: aetlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
