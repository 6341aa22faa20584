"""Landsat's MTL metadata, in any of its three syntaxes."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from rsisr.errors import InputError
from rsisr.readers.identity import Identity, identify_tags, number

LEVEL_2_GROUP = "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"
LEVEL_1_GROUPS = ("LEVEL1_RADIOMETRIC_RESCALING", "RADIOMETRIC_RESCALING")

Item = tuple[str, str, str]  # group, key, value


@dataclass(frozen=True)
class Mtl:
    groups: dict[str, dict[str, str]]

    @property
    def values(self) -> dict[str, str]:
        """The product's own values: a Level-2 MTL repeats many keys for its Level-1 source."""
        names = sorted(self.groups, key=lambda name: not name.startswith("LEVEL1_"))
        return {key: value for name in names for key, value in self.groups[name].items()}

    @property
    def identity(self) -> Identity:
        return identify_tags(self.values, "the MTL")

    @property
    def file_names(self) -> dict[str, int]:
        """The number of each band file, by its name in lower case."""
        keys = (
            (re.fullmatch(r"FILE_NAME_BAND_(\d+)|BAND(\d+)_FILE_NAME", key), name)
            for key, name in self.values.items()
        )
        return {name.lower(): int(key[1] or key[2]) for key, name in keys if key}

    @property
    def level_1_id(self) -> str | None:
        return self.groups.get("LEVEL1_PROCESSING_RECORD", {}).get("LANDSAT_PRODUCT_ID")

    @property
    def is_surface(self) -> bool:
        return LEVEL_2_GROUP in self.groups or self.identity.level == 2

    @property
    def sun(self) -> float:
        return math.sin(math.radians(number(self.values.get("SUN_ELEVATION")) or 0))

    def scaling(self, band: int | None) -> tuple[float, float] | None:
        """The scale and offset that give a band's reflectance."""
        groups = (LEVEL_2_GROUP,) if self.is_surface else LEVEL_1_GROUPS
        values = next((self.groups[name] for name in groups if name in self.groups), {})
        divisor = 1 if self.is_surface else self.sun
        scale = number(values.get(f"REFLECTANCE_MULT_BAND_{band}"))
        offset = number(values.get(f"REFLECTANCE_ADD_BAND_{band}"))
        if not scale or offset is None or divisor <= 0:
            return None
        return scale / divisor, offset / divisor

    @property
    def lack(self) -> str:
        """Why `scaling` gives nothing."""
        if any(key.startswith("REFLECTANCE_MULT") for key in self.values) and self.sun <= 0:
            return "the MTL has no sun above the horizon"
        return "the MTL has no reflectance gains (REFLECTANCE_MULT_BAND_n) for these bands"


def parse_mtl(content: bytes, label: str) -> Mtl:
    groups: dict[str, dict[str, str]] = {}
    try:
        # Old MTLs are padded with NULs.
        text = content.decode("utf-8-sig").strip("\0 \t\r\n")
        reader = {"<": _xml_items, "{": _json_items}.get(text[:1], _text_items)
        for group, key, value in reader(text):
            groups.setdefault(group, {})[key] = value
    except (ValueError, ElementTree.ParseError, RecursionError) as error:
        raise InputError(label, f"is not a whole MTL ({error})", "download it again") from error
    mtl = Mtl(groups)
    if "SPACECRAFT_ID" not in mtl.values:
        raise InputError(label, "is not an MTL (it names no spacecraft)", "download it again")
    return mtl


def _text_items(text: str) -> Iterator[Item]:
    nesting: list[str] = []
    for line in text.splitlines():
        key, _, value = (part.strip() for part in line.partition("="))
        if key == "GROUP":
            nesting.append(value)
        elif key == "END_GROUP":
            del nesting[-1:]
        elif nesting and value:
            yield nesting[-1], key, value.strip('"')
    if nesting:
        raise ValueError(f"it ends inside {nesting[-1][:60]}")


def _xml_items(text: str) -> Iterator[Item]:
    for group in ElementTree.fromstring(text).iter():
        for item in group:
            if not len(item):
                yield group.tag, item.tag, (item.text or "").strip()


def _json_items(text: str) -> Iterator[Item]:
    def walk(name: str, group: dict[str, Any]) -> Iterator[Item]:
        for key, value in group.items():
            yield from walk(key, value) if isinstance(value, dict) else [(name, key, str(value))]

    return walk("", json.loads(text))
