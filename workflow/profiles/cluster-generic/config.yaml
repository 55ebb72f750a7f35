# Submits through any scheduler's commands. These speak Slurm: for another, copy the folder and edit the scripts.
executor: cluster-generic
config: [cluster=true]
jobs: 100
# Each retry asks for twice the memory and time.
retries: 2
# A shared file system may show a node's output late.
latency-wait: 60
local-cores: 2
cluster-generic-submit-cmd: submit.py
cluster-generic-status-cmd: status.sh
cluster-generic-cancel-cmd: scancel
