# Snakemake reads this by itself, because it lies beside the Snakefile.

# A failed job costs no other job, and a killed run needs no flag to continue.
keep-going: true
# kprof renames each file into place, so none is ever incomplete, and Snakemake's records of them have no use.
ignore-incomplete: true
drop-metadata: true
# Snakemake's lock outlives a killed run. The Snakefile takes one that does not.
nolock: true
# Everything else that makes a result stale is in its file name.
rerun-triggers: [mtime]
# Each rule starts a process of its own, so a second Snakemake around it would only cost time.
force-use-threads: true
# Why a job runs is always the same: its file is not there.
quiet: [reason]
