"""The file that stops unattended checks during maintenance."""

import os

PAUSE_FILE = "/etc/hostcheck/pause"


def is_paused() -> bool:
    return os.path.exists(PAUSE_FILE)
