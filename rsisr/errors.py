"""Every failure that a user can cause. A message is one line: the file, the cause, the remedy."""


class RsisrError(Exception):
    """The base of all errors that the command prints as one line."""


class UsageError(RsisrError):
    """Options that are malformed or contradict each other."""


class InputError(RsisrError):
    """A scene, raster or dataset that cannot be read or understood."""


class GridError(RsisrError):
    """An output grid that cannot be made, or that misses the scene."""


class OutputError(RsisrError):
    """A result that cannot, or must not, be written."""


class ModelError(RsisrError):
    """A recipe, weights file or device that cannot be used."""


class TrainingError(RsisrError):
    """A training run that cannot start or go on."""
