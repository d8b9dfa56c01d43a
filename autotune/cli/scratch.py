"""An empty cache for one command."""

from __future__ import annotations

import atexit
import shutil
import tempfile


def scratch_cache() -> str:
    """It is removed as the process ends, since a compiler may store a binary after its search."""
    folder = tempfile.mkdtemp(prefix="autotune-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
