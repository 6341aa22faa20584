"""A scene's tiles, each read, predicted, placed and compressed by one of a few threads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rsisr.arguments import OnProgress
from rsisr.nets.hardware import usable_cores, use_threads
from rsisr.nets.recipe import ROUTES
from rsisr.nets.wrapper import MARGIN
from rsisr.pipeline.plan import Product
from rsisr.pipeline.tiling import Loaded, Tile, Tiling
from rsisr.writers.cog import CogWriter
from rsisr.writers.spec import as_records

NO_ROUTE = 255

# Whole tiles on separate cores scale better than one tile on many; past this, memory costs more.
_MOST_WORKERS = 8

Writers = Mapping[Product, CogWriter]


def render(tiling: Tiling, writers: Writers, progress: OnProgress) -> Counter[str]:
    """Give every writer its pending pieces. Returns the patches of each class."""
    options, predictor = tiling.options, tiling.predictor
    pending = {product: set(writer.pending) for product, writer in writers.items()}
    jobs = [
        (tile, {key: writer for key, writer in writers.items() if tile.number in pending[key]})
        for tile in tiling.tiles
    ]
    # A resumed run classifies its finished tiles again, for the count.
    jobs = [(tile, waiting) for tile, waiting in jobs if waiting or predictor.model.classifier]
    size = options.batch_size or predictor.default_batch
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    threads = options.threads or usable_cores()
    workers = max(1, min(threads, len(batches), _MOST_WORKERS))
    total = sum(tile.core.area for tile in tiling.tiles)
    done, routes = total - sum(tile.core.area for tile, _ in jobs), Counter[str]()
    progress(done, total)
    pool = ThreadPoolExecutor(workers, initializer=use_threads, initargs=(threads // workers,))
    try:
        running = {pool.submit(_render_batch, tiling, batch): batch for batch in batches}
        for future in as_completed(running):
            routes += future.result()
            done += sum(tile.core.area for tile, _ in running[future])
            progress(done, total)
    finally:
        pool.shutdown(cancel_futures=True)
    return routes


@torch.inference_mode()
def _render_batch(tiling: Tiling, batch: Sequence[tuple[Tile, Writers]]) -> Counter[str]:
    counts = Counter[str]()
    to_predict: list[tuple[Loaded, CogWriter]] = []
    for tile, writers in batch:
        if "qa" in writers:
            _write_qa(tiling, tile, writers["qa"])
        if (loaded := tiling.load(tile)) is None:
            for product in writers.keys() - {"qa"}:
                writers[product].skip(tile.number)
            continue
        if loaded.given.routes is not None:
            counts += _write_routes(tiling, loaded, loaded.given.routes, writers.get("routes"))
        if "result" in writers:
            to_predict.append((loaded, writers["result"]))
    results = tiling.predictor.predict([loaded.given for loaded, _ in to_predict], tiling.setting)
    for (loaded, writer), result in zip(to_predict, results, strict=True):
        _write_result(tiling, loaded, result, writer)
    return counts


def _write_result(tiling: Tiling, loaded: Loaded, result: Tensor, writer: CogWriter) -> None:
    core, encoding = loaded.tile.core, tiling.inputs.encoding
    if loaded.used != core:
        top, left, bottom, right = np.abs(np.subtract(core, loaded.used)) * tiling.placement.scale
        # With the bands last, as they lie in memory.
        result = functional.pad(result.permute(1, 2, 0), (0, 0, left, right, top, bottom))
        result = result.permute(2, 0, 1)
    placed = tiling.placement.resample(result, core.padded(tiling.halo - MARGIN), loaded.piece)
    pixels = tiling.predictor.download(encoding.encode(placed))
    if loaded.shown is not None:
        blank = np.full((1, 1, pixels.shape[-1]), encoding.nodata or 0, pixels.dtype)
        np.copyto(as_records(pixels), as_records(blank), where=~loaded.shown)
    writer.write(loaded.tile.number, pixels, loaded.piece.owned)


def _write_routes(
    tiling: Tiling, loaded: Loaded, routes: Tensor, writer: CogWriter | None
) -> Counter[str]:
    """Returns the classes of the patches that hold a valid pixel."""
    patch = tiling.predictor.model.multiple
    rim = (tiling.halo - MARGIN) // patch
    classes = routes[rim:-rim, rim:-rim].numpy().astype(np.uint8)
    if writer:
        image = loaded.piece.pick(classes.repeat(patch, 0).repeat(patch, 1))
        if loaded.shown is not None:
            image[~loaded.shown] = NO_ROUTE
        writer.write(loaded.tile.number, image[..., None], loaded.piece.owned)
    used = loaded.valid.reshape(len(classes), patch, -1, patch).any((1, 3))
    return Counter(ROUTES[index] for index in classes[used])


def _write_qa(tiling: Tiling, tile: Tile, writer: CogWriter) -> None:
    qa, piece = tiling.inputs.scene.qa, tiling.placement.piece(tile.core, tile.box)
    assert qa
    codes, known = qa.read(tile.core)
    image = piece.pick(np.where(known, codes, qa.nodata).astype(qa.dtype))
    if (inside := tiling.inside_area(tile)) is not None:
        image[~inside] = qa.nodata
    writer.write(tile.number, image[..., None], piece.owned)
