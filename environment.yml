# conda env create -f environment.yml, from the root of the checkout.
name: aetlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - make
  - openjdk=11  # For the caption metrics. SPICE does not run on Java 15 or later.
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
