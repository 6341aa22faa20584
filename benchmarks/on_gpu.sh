#!/usr/bin/env bash
# All that needs a GPU, in one run: bash benchmarks/on_gpu.sh DATASET OUT [STEPS] [BATCH]
#
# OUT gets one log, and the best weights of each shipped model, ready for benchmarks/ship.py. The runs
# stay in $RUNS (runs/), so the same command resumes them. They are stopped after $LIMIT (1h).
# Without rasterio it tests the networks alone, and without spandrel it times no peer.
set -uo pipefail
dataset=$1 out=$2 steps=${3:-3000} batch=${4:-32}
device=${DEVICE:-cuda} runs=${RUNS:-runs} deadline=${LIMIT:-1h}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
mkdir -p "$out" "$runs"

has() { python -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"; }

check() {
    python -m pytest -k cuda tests/nets/test_cuda.py $(has rasterio && echo tests/engine/test_devices.py) &&
        python benchmarks/networks.py --device "$device" $(has spandrel || echo --no-peer)
}

train() {
    local name=$1
    shift
    python -m rsisr train "$dataset" --steps "$steps" --batch-size "$batch" --device "$device" \
        --resume --out "$runs/$name" "$@" >>"$runs/$name.log" 2>&1 && return
    echo "$name failed: $(tail -n 3 "$runs/$name.log")"
    return 1
}

# No one of these fills a large GPU, so the three chains share it.
train_all() {
    (
        train fast --model fast && start=fast && for stage in fusion further uncertainty; do
            train $stage --stage $stage --init "$runs/$start/best.safetensors" && start=$stage || exit
        done
    ) &
    (
        train ngstgan --model ngstgan &&
            train ngstgan-gan --model ngstgan-gan --init "$runs/ngstgan/best.safetensors"
    ) &
    train pcfi --model pcfi &
    wait
}

keep() { [[ ! -f $runs/$1/best.safetensors ]] || cp "$runs/$1/best.safetensors" "$out/$2.safetensors"; }

export -f train train_all
export dataset steps batch device runs
{
    [[ -f $runs/checked ]] || { check && touch "$runs/checked"; } || echo "the checks failed"
    timeout "$deadline" bash -c train_all
    tail -n 20 "$runs"/*/log.csv
} 2>&1 | tee -a "$out/log.txt"
for name in fast fusion further uncertainty; do keep $name fast; done # each holds those before it
for name in ngstgan ngstgan-gan pcfi; do keep $name $name; done
