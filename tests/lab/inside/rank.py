"""Stands in for a rank: it maps a libnccl, and keeps the connections that its options name.

tcp: a TCP connection between two addresses. rdma: queue pairs, made on a second thread as NCCL's are.
retitled: its variables are blanked, as setproctitle does.
"""

import ctypes
import mmap
import os
import socket
import sys
import tempfile
import threading

QUEUE_PAIRS = 100  # more than one netlink message holds
is_ready = threading.Event()
held = []


def hold_queue_pairs():
    from pyverbs import cq, device, pd, qp

    context = device.Context(name="rxe0")
    domain, completions = pd.PD(context), cq.CQ(context, 8 * QUEUE_PAIRS)
    for _ in range(QUEUE_PAIRS):
        held.append(qp.QP(domain, qp.QPInitAttr(qp_type=2, scq=completions, rcq=completions)))
    is_ready.set()
    threading.Event().wait()


with open(f"{tempfile.mkdtemp()}/libnccl.so.2.27.3", "w+b") as library:
    library.truncate(4096)
    held.append(mmap.mmap(library.fileno(), 0))
if "tcp" in sys.argv:
    held.append(listener := socket.create_server(("198.51.100.1", 0)))
    held.append(socket.create_connection(listener.getsockname(), source_address=("192.0.2.1", 0)))
if "rdma" in sys.argv:
    threading.excepthook = lambda failure: (print(failure, flush=True), os._exit(1))
    threading.Thread(target=hold_queue_pairs).start()
    is_ready.wait()
if "retitled" in sys.argv:
    with open("/proc/self/stat") as stat:
        start, end = map(int, stat.read().split()[49:51])
    ctypes.memset(start, 0, end - start)
print("ready", flush=True)
threading.Event().wait()
