import pytest

from rsisr.errors import UsageError
from rsisr.writers.creation import CreationOptions, parse_creation_options


@pytest.mark.parametrize(
    ("pairs", "fields"),
    [
        ("TILED=YES NUM_THREADS=ALL_CPUS interleave=pixel SPARSE_OK=TRUE BIGTIFF=IF_SAFER", {}),
        ("zstd_level=15 compress=zstd ZLEVEL=3", {"compress": "ZSTD", "level": 15}),
        ("LEVEL=4 LEVEL=9 PREDICTOR=1", {"level": 9, "predictor": False}),
        ("BLOCKSIZE=256 BLOCKXSIZE=1024", {"block_shape": (256, 1024)}),
        ("BIGTIFF=YES OVERVIEWS=NONE", {"bigtiff": True, "overviews": False}),
    ],
)
def test_gdal_spellings(pairs, fields):
    assert parse_creation_options(pairs.split()) == CreationOptions(**fields)


@pytest.mark.parametrize(
    ("pair", "remedy"),
    [
        ("QUALITY=90", "COMPRESS, LEVEL"),
        ("COMPRESS", "KEY=VALUE"),
        ("COMPRESS=JPEG", "DEFLATE, ZSTD"),
        ("LEVEL=13", "from 1 to 12"),
        ("BLOCKSIZE=500", "multiple of 16"),
        ("BLOCKXSIZE=big", "multiple of 16"),
        ("TILED=NO", "YES"),
        ("INTERLEAVE=BAND", "PIXEL"),
    ],
)
def test_a_refusal_lists_what_is_supported(pair, remedy):
    with pytest.raises(UsageError, match=f"(?i)^--co {pair}: .*{remedy}"):
        parse_creation_options([pair])
