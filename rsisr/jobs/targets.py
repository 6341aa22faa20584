"""The grids that a scene's results go on."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rsisr.arguments import Input
from rsisr.errors import GridError, InputError, redacted
from rsisr.grids.grid import Grid
from rsisr.grids.lattice import in_own_hemisphere, is_sentinel2_crs, sentinel2_lattice
from rsisr.nets.recipe import Recipe
from rsisr.readers import Scene, open_raster

if TYPE_CHECKING:
    from rsisr.grids.area import Area

LARGEST_AOI_BYTES = 256 << 20
LARGEST_OUTPUT_PIXELS = 10**11
_SIZE_RANGE = 0.75, 1.34  # of the pixel size that a model is made for
_SHORTER_SIDE_LIMIT = 1.1


@dataclass(frozen=True)
class Target:
    grid: Grid
    description: str
    mask: "Area | None" = None  # pixels that it does not touch are nodata
    suffix: str = ""  # added to the names of its files


def check_pixel_size(scene: Scene, recipe: Recipe) -> None:
    """The longer side counts, since pixels in degrees narrow toward the poles."""
    if recipe.metres is None:
        return
    grid, ground = scene.grid, max(scene.grid.pixel_metres)
    # Web Mercator's nominal 30 m, like a narrow pixel in degrees, is Landsat oversampled.
    nominal = abs(grid.transform.determinant) ** 0.5 * grid.crs.units_factor[1]
    least, most = (recipe.metres * factor for factor in _SIZE_RANGE)
    # gdalwarp's pixels are square in degrees: far north, finer than Landsat's on one axis only.
    is_stretched = (
        grid.crs.is_geographic
        and ground >= least
        and min(grid.pixel_metres) <= recipe.metres * _SHORTER_SIDE_LIMIT
    )
    if not (is_stretched or any(least <= size <= most for size in (ground, nominal))):
        raise InputError(
            scene.source,
            f"its pixels are {ground:.4g} m, but {recipe.name} expects {recipe.metres:g} m",
            "give the scene at Landsat's own resolution",
        )


def own_target(scene: Grid, recipe: Recipe, name: str | None = None) -> Target:
    """The grid that covers the scene: the Sentinel-2 lattice, unless it is in degrees."""
    if name is None:
        name = "sentinel2" if recipe.metres and not scene.crs.is_geographic else "native"
    if name == "sentinel2":
        lattice = sentinel2_lattice(scene)
        if not is_sentinel2_crs(lattice.crs):
            return Target(lattice, "a 10 m lattice in the scene's CRS")
        warp = "" if is_sentinel2_crs(scene.crs) else ", reprojected to UTM"
        return Target(lattice, f"the Sentinel-2 10 m lattice{warp}")
    return Target(
        scene.refined(recipe.scale), f"each input pixel in {recipe.scale} × {recipe.scale}"
    )


def find_targets(
    scene: Scene,
    recipe: Recipe,
    *,
    grid: str | None = None,
    like: Input | None = None,
    mgrs: str | None = None,
    area: "Area | None" = None,
) -> list[Target]:
    if any((area, like, mgrs, grid == "sentinel2")) and not scene.grid.crs:
        raise InputError(scene.source, "has no CRS, so it cannot be placed on a map")
    targets = list(_whole_targets(scene, recipe, grid, like, mgrs))
    if area:
        from rsisr.grids.footprint import describe

        mask = None if area.is_box else area
        boxes = [area.box_on(target.grid) for target in targets]
        targets = [
            Target(target.grid.cropped(box), f"{target.description}, cropped", mask, target.suffix)
            for target, box in zip(targets, boxes, strict=True)
            if not box.is_empty
        ]
        if not (like or mgrs or grid == "native") and recipe.metres:
            # The part may lie across the equator from the scene's centre.
            targets = [replace(target, grid=in_own_hemisphere(target.grid)) for target in targets]
        if not (targets and area.touches(scene.grid)):
            raise GridError(
                scene.source,
                f"the area ({area.describe()}) does not overlap the scene "
                f"({describe(scene.grid)}) on the output grid",
                "check its order and CRS",
            )
    if any(target.grid.box.area > LARGEST_OUTPUT_PIXELS for target in targets):
        raise GridError(scene.source, "the output grid is too large", "crop it with --bbox")
    return targets


def _whole_targets(
    scene: Scene,
    recipe: Recipe,
    grid: str | None,
    like: Input | None,
    mgrs: str | None,
) -> Iterator[Target]:
    if like is None and mgrs is None:
        yield own_target(scene.grid, recipe, grid)
        return
    # These load shapely, which the usual run can do without.
    from rsisr.grids.footprint import describe, overlaps
    from rsisr.grids.mgrs import mgrs_tile, mgrs_tiles

    if str(mgrs).lower() == "all":
        if not (names := mgrs_tiles(scene.grid)):
            raise GridError(scene.source, "no Sentinel-2 tile reaches it", "drop --mgrs")
        yield from (Target(mgrs_tile(name), f"tile {name}", suffix=f"_{name}") for name in names)
        return
    if like is None:
        target = Target(mgrs_tile(str(mgrs)), f"tile {mgrs}")
    else:
        with closing(open_raster(like, [1])) as raster:
            name = Path(redacted(raster.source).partition("?")[0]).name
            target = Target(raster.grid, f"the grid of {name}")
    if not overlaps(scene.grid, target.grid):
        raise GridError(
            scene.source,
            f"the scene ({describe(scene.grid)}) does not overlap {target.description} "
            f"({describe(target.grid)})",
            "choose a grid that covers it",
        )
    yield target


def read_area(
    bbox: Sequence[float] | None, bbox_crs: str | None, aoi: str | os.PathLike[str] | None
) -> "Area | None":
    if bbox is None and aoi is None:
        return None
    from rsisr.grids.area import Area

    if bbox is not None:
        west, south, east, north = bbox
        return Area.from_bbox(west, south, east, north, bbox_crs or "EPSG:4326")
    path = Path(os.fspath(aoi or ""))
    try:
        if path.stat().st_size > LARGEST_AOI_BYTES:
            raise InputError(
                None, f"larger than {LARGEST_AOI_BYTES >> 20} MiB", "simplify the polygons"
            )
        return Area.from_geojson(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(path, error.strerror or "cannot be read", "give a GeoJSON file") from error
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"not GeoJSON ({error})", "export the area as GeoJSON") from error
    except InputError as error:
        raise InputError(path, error.cause, error.remedy) from error
