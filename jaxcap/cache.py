"""Where jaxcap keeps what it can compute again."""

import os
from pathlib import Path

import platformdirs


def cache_root(cache_dir: str | Path | None = None) -> Path:
    """`cache_dir` if given, else $JAXCAP_CACHE, else the user's cache folder."""
    chosen = cache_dir or os.environ.get("JAXCAP_CACHE") or platformdirs.user_cache_path("jaxcap")
    return Path(chosen).expanduser().absolute()
