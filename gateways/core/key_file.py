"""The file in which an embedded gateway keeps its secret key."""

import fcntl
import os
import secrets
from functools import partial
from pathlib import Path


def read_key(file: Path) -> str:
    """Empty if there is none."""
    try:
        with file.open() as opened:
            fcntl.flock(opened, fcntl.LOCK_SH)
            return opened.read().strip()
    except FileNotFoundError:
        return ""


def create_key(file: Path) -> str:
    """Processes that start together all get the key that the first of them wrote."""
    with open(file, "a+", opener=partial(os.open, mode=0o600)) as opened:
        fcntl.flock(opened, fcntl.LOCK_EX)
        opened.seek(0)
        if not (key := opened.read().strip()):
            os.fchmod(opened.fileno(), 0o600)
            opened.write(key := secrets.token_urlsafe(48))
            opened.flush()
            os.fsync(opened.fileno())
    return key
