#!/bin/sh
# examples/gnu-parallel.sh scenes.txt out > results.jsonl
#
# Four processes of two threads, each given up to 20 lines of the list at a time so that start-up
# is paid rarely. Run it again to finish what was stopped.
parallel --jobs 4 --pipe -N 20 --line-buffer --quote \
    rsisr upscale --from-list - --out-dir "$2" --threads 2 --json < "$1"
