"""The file that stops unattended checks during maintenance."""

import os

PAUSE_FILE = "/etc/hostcheck/pause"


def is_paused(host_root: str | None = None) -> bool:
    return any(os.path.exists(top + PAUSE_FILE) for top in {"", host_root or ""})
