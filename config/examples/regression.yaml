# A regression check in CI. Measure both commits in one CI job, so that both get the same machine:
#
#   git checkout "$BASE"
#   kprof run config/examples/regression.yaml
#   mv reports ../baseline
#   git checkout "$HEAD"
#   kprof run config/examples/regression.yaml --remeasure
#   kprof compare ../baseline reports --fail-on-regression --markdown > comment.md
#
# The last command exits with 1 on a regression, and with 2 if the runs cannot be compared. It passes an
# `inconclusive` verdict, so post comment.md either way. docs/compare.md explains the verdicts.

# baseline: ../../../baseline   # Puts the comparison in the report too. The folder must exist.
experiments:
  - name: block
    kind: module
    source: my_block.py:build
    repeats: 8 # Fresh processes. Their number, not that of the samples, decides how small a change shows.
    max_seconds: 1 # For each process.
    device: cpu
    threads: 1 # Runners differ in their cores, and runs with different thread counts get no verdict.
