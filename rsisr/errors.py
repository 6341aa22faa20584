"""Every failure that a user can cause, as one line: "source: cause; remedy"."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

# A URL's password, and its query, which may hold a signature under any name.
# A URL that went through `Path` has only one slash after its scheme.
_PASSWORD = re.compile(r"(?:(?<=://)|(?<=\w\w:/))[^/\s]*@")
_QUERY = re.compile(r"((?:\w\w:/|/vsi)[^\s?]*\?)[^\s'\"]*[^\s'\"):;,]")
_warning_filters = threading.RLock()


@contextmanager
def without_warnings() -> Iterator[None]:
    """One thread at a time: the filters are global, and two would leave each other's in place."""
    with _warning_filters, warnings.catch_warnings(action="ignore"):
        yield


def redacted(text: str) -> str:
    """Text that is safe to print, though it may quote URLs."""
    return _QUERY.sub(r"\1…", _PASSWORD.sub("", text))


class RsisrError(Exception):
    """`source` is the file or option at fault, `cause` what is wrong, and `remedy` what to do."""

    def __init__(self, source: object, cause: str, remedy: str = "") -> None:
        self.source = None if source is None else redacted(str(source))
        self.cause, self.remedy = redacted(cause), redacted(remedy)
        line = ": ".join(filter(None, [self.source, self.cause]))
        super().__init__(" ".join("; ".join(filter(None, [line, self.remedy])).splitlines()))

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.source, self.cause, self.remedy)


class UsageError(RsisrError):
    """Options that are malformed or contradict each other."""


class InputError(RsisrError):
    """A scene, raster or dataset that cannot be read or understood."""


class BandsError(InputError):
    """Bands that cannot be told apart. The remedy depends on which option names them."""


class FetchError(InputError):
    """A server that failed or refused, which is not the same as a file that is absent."""


class GridError(RsisrError):
    """An output grid that cannot be made, or that misses the scene."""


class OutputError(RsisrError):
    """A result that cannot, or must not, be written."""


class ModelError(RsisrError):
    """A recipe, weights file or device that cannot be used."""


class TrainingError(RsisrError):
    """A training run that cannot start or go on."""
