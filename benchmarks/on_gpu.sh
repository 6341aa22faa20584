#!/usr/bin/env bash
# All that needs a GPU, in one run: bash benchmarks/on_gpu.sh DATASET OUT [STEPS]
#
# OUT gets the tests' and benchmarks' logs, and a run for each shipped model and stage. Run it
# again to resume. benchmarks/ship.py then ships the best weights of uncertainty, which hold fast and
# all its stages, and those of ngstgan, ngstgan-gan and pcfi.
set -uo pipefail
dataset=$1 out=$2 steps=${3:-10000}
device=${DEVICE:-cuda}
mkdir -p "$out"

python -m pytest tests/engine/test_devices.py 2>&1 | tee "$out/tests.log"
python benchmarks/networks.py --device "$device" 2>&1 | tee "$out/networks.log"

train() {
    local name=$1
    shift
    python -m rsisr train "$dataset" --steps "$steps" --batch-size 32 --device "$device" --resume \
        --out "$out/$name" "$@" >>"$out/$name.log" 2>&1 || echo "$name failed: see $out/$name.log"
}

# No one of these fills a large GPU, so the three chains share it.
(
    train fast --model fast
    start=fast
    for stage in fusion further uncertainty; do
        train $stage --stage $stage --init "$out/$start/best.safetensors"
        start=$stage
    done
) &
(
    train ngstgan --model ngstgan
    train ngstgan-gan --model ngstgan-gan --init "$out/ngstgan/best.safetensors"
) &
train pcfi --model pcfi &
wait
tail -n 2 "$out"/*/log.csv
