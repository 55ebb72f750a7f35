# In this folder: micromamba create -f environment.yml && micromamba activate kprof
name: kprof
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  # Snakemake is not on conda-forge, and torch and Triton must come from one place to match.
  - pip:
      - -c constraints.txt
      - -e .[all]
