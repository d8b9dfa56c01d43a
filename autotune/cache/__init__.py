"""The disk cache of winners and binaries. docs/cache.md describes its files."""

from autotune.cache.cache import Cache
from autotune.cache.formats import Record

__all__ = ["Cache", "Record"]
