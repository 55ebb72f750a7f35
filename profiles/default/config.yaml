# Snakemake reads this by itself, because it lies beside the Snakefile.

# A failed job costs no other job, and a killed run needs no flag to continue.
keep-going: true
rerun-incomplete: true
# Snakemake's lock outlives a killed run. The Snakefile takes one that does not.
nolock: true
# Everything else that makes a result stale is in its file name.
rerun-triggers: [mtime]
# Each rule starts a process of its own, so a second Snakemake around it would only cost time.
force-use-threads: true
# Why a job runs is always the same: its file is not there.
quiet: [reason]
