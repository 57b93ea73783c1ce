"""Where machine code is kept between runs, and what makes it stale."""

import hashlib
import os
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

ENGINE = Path(__file__).parent


def cache_folder() -> Path:
    return Path(os.environ.get("BAYESDOSE_CACHE") or user_cache_path("bayesdose", appauthor=False))


@cache
def source_hash(folder: Path) -> str:
    """Hash the modules of a package."""
    texts = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(texts)).hexdigest()[:12]
