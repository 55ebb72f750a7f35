#!/bin/sh
# Prints running, success or failed for a job's id. The queue forgets a job minutes after it ends; accounting does not.
state=$(squeue --noheader --states=all --format=%T --jobs="$1" 2>/dev/null)
[ -n "$state" ] || state=$(sacct --noheader --allocations --parsable2 --format=State --jobs="$1" 2>/dev/null)
case "$state" in
    COMPLETED) echo success ;;
    BOOT_FAIL | CANCELLED* | DEADLINE | FAILED | NODE_FAIL | OUT_OF_MEMORY | PREEMPTED | TIMEOUT) echo failed ;;
    # No answer from a scheduler that is up means that the job is gone. From one that is down, it means nothing.
    "") squeue --noheader >/dev/null 2>&1 && echo failed || echo running ;;
    *) echo running ;;
esac
