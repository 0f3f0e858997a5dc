"""The verbs device nodes that this process may not open. Only opening one shows what a cgroup forbids."""

import os

from hostcheck.collectors.sources.query import Query

_FOLDER = "/dev/infiniband"


def ask() -> list[str]:
    forbidden = []
    for name in os.listdir(_FOLDER):
        if name.startswith("uverbs"):
            try:
                os.close(os.open(f"{_FOLDER}/{name}", os.O_RDWR))
            except PermissionError:
                forbidden.append(name)
            except OSError:  # a stale node says nothing of the others
                continue
    return forbidden


FORBIDDEN_NODES = Query("forbidden_nodes", ask)
