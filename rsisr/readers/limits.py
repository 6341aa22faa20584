"""Sizes above anything real. Past them a file is refused from its header alone."""

MAX_SIDE = 500_000
MAX_PIXELS = 10**10
MAX_BANDS = 4096
MAX_BLOCK_BYTES = 4 * 2**30
MAX_ARCHIVE_MEMBERS = 2000
MAX_MEMBER_BYTES = 16 * 2**30
MAX_METADATA_BYTES = 2**20
MAX_ARCHIVE_METADATA_BYTES = 16 * 2**20
