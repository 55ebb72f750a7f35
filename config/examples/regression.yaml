# A check of a pull request, against a checkout of its base. In CI, from the repository's root:
#
#   git worktree add ../main origin/main
#   kprof run config/examples/regression.yaml --fail-on-regression --fail-on-inconclusive
#
# It exits with 1 if the variant is slower, gives other outputs, or gets no verdict. See docs/compare.md.

experiments:
  - name: block
    kind: module
    # Here both sides are this one file, so the check passes. Point the base at the other checkout:
    source: my_block.py:build # ../../../main/config/examples/my_block.py:build
    device: cpu
    threads: 1
    max_seconds: 2
    variants:
      pull-request:
        source: my_block.py:build
