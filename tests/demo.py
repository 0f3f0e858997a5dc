"""The faulty example server that `make demo` checks: `python -m tests.demo FOLDER` writes it."""

import sys

from tests.builder import gpu_server
from tests.links import with_modules, with_switches


def faulty_server():
    server = gpu_server(4)
    server.has_tool_texts = True
    server.nics[2].pfc = ()
    server.nics[3].pci.link = (32, 8)
    server.nccl_conf["NCCL_IB_DISABLE"] = 1
    return with_modules(with_switches(server))


if __name__ == "__main__":
    faulty_server().write(sys.argv[1])
