# Imports a profile from a Tenstorrent device. No device is needed for that.
#   snakemake --cores 1 report --configfile config/examples/tenstorrent.yaml
# docs/signposts.md shows how to capture one, and docs/traces.md how it is read.
experiments:
  # The whole file. Labels pass from its `eager` section to each replay in its `trace` section.
  - name: whole
    kind: trace
    # A synthetic stand-in. Name your ops_perf_results CSV, or the folder that Tracy wrote it to.
    file: ../synthetic_trace.csv

  # Only what lies between two signposts. The replays still get their labels from the eager ops before it.
  - name: replays
    kind: trace
    file: ../synthetic_trace.csv
    start: trace
    end: trace_end
