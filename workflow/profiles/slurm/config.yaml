# Submits through Snakemake's Slurm executor. Partitions, GPUs and accounts come from the config's `machines`.
executor: slurm
config: [cluster=true]
jobs: 100
# Each retry asks for twice the memory and time.
retries: 2
# A shared file system may show a node's output late.
latency-wait: 60
local-cores: 2
slurm-pass-command-as-script: true
slurm-init-seconds-before-status-checks: 10
# On a cluster without accounting:
# slurm-status-command: squeue
