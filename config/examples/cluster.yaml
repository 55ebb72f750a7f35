# One model and one sweep on two kinds of node, side by side. Put in your cluster's names, and on a login node run:
#   kprof run config/examples/cluster.yaml -- --profile slurm
machines:
  h100:
    partition: gpu
    gpu: h100 # As `sinfo --format=%G` names it. A node without such a GPU is an error.
    cpu_partition: cpu # Configs are pruned and compiled here.
    account: inference
  l40s:
    partition: shared-gpu
    gpu: l40s
    cpu_partition: cpu
    account: inference
    exclusive: false # Starts sooner. Its results say that the node was shared.
    setup: [module load cuda]

experiments:
  - name: granite
    kind: llm
    model: ibm-granite/granite-3.1-1b-a400m-instruct
    machine: [h100, l40s]
    context: [512, 4k]
    repeats: 3

  - name: attention
    kind: sweep
    kernel: flash_attention # With no target, it is compiled for each machine's GPU.
    machine: [h100, l40s]
