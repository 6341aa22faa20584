"""The JSON that heads every stored format."""

from typing import TypeVar

import msgspec

from rsisr.errors import RsisrError

_Record = TypeVar("_Record")


class _Versioned(msgspec.Struct):
    format_version: int


def decode_versioned(
    text: str | bytes, kind: type[_Record], newest: int, error: type[RsisrError], source: object
) -> _Record:
    """The version is read first, since a newer format may differ in any other field."""
    if (version := msgspec.json.decode(text, type=_Versioned).format_version) > newest:
        raise error(source, f"its format {version} is newer", "upgrade rsisr")
    return msgspec.json.decode(text, type=kind)
