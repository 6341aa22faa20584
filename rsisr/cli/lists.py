"""Lists of inputs, as `find` or any editor writes them."""

import codecs
import os
import sys
from pathlib import Path

from rsisr.errors import UsageError


def read_list(name: str) -> list[str]:
    """The lines that are not blank, of a file or for `-` of standard input."""
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise UsageError(f"--from-list {name}", str(error.strerror), "check the path") from error
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>`
        content = os.fsencode(content.decode("utf-16", "replace"))
    if b"\0" in content:
        raise UsageError(f"--from-list {name}", "not text", "give a file with one input a line")
    lines = (line.strip() for line in content.removeprefix(codecs.BOM_UTF8).splitlines())
    return [os.fsdecode(line) for line in lines if line]
