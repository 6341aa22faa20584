#!/bin/bash
# sbatch examples/slurm-array.sh scenes.txt out [more options of rsisr upscale]
#
# Each task takes every tenth line of the list, and loads the model once. After a time limit or a
# failure, submit the same line again: finished scenes are skipped and the rest resume.
# The array must start at 0, and have no more tasks than the list has scenes.
#SBATCH --array=0-9
#SBATCH --cpus-per-task=8
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --output=rsisr-%A-%a.jsonl
#SBATCH --error=rsisr-%A-%a.log
set -euo pipefail
list=$1 out=$2
shift 2

awk -v tasks="$SLURM_ARRAY_TASK_COUNT" -v task="$SLURM_ARRAY_TASK_ID" \
    'NF && seen++ % tasks == task' "$list" |
    rsisr upscale --from-list - --out-dir "$out" --json "$@"
