"""Cloud Optimized GeoTIFFs, written in one pass."""

from rsisr.writers.cog.writer import CogWriter

__all__ = ["CogWriter"]
