"""Stands in for a rank: it holds a GPU's node, maps a libnccl, and keeps the connections that its options name.

tcp: a TCP connection between two addresses. rdma: queue pairs, made on a second thread as NCCL's are.
send=ADDRESS:PORT: it sends 1.2 GB there, to sink.py. run=COMMAND: a child runs that, with commas for blanks.
retitled: its variables are blanked, as setproctitle does.
"""

import ctypes
import mmap
import os
import socket
import subprocess
import sys
import tempfile
import threading

QUEUE_PAIRS = 100  # more than one netlink message holds
BULK_BYTES = 1_200_000_000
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


def map_file(file):
    file.truncate(4096)
    held.append(mmap.mmap(file.fileno(), 0))


def send_bulk(address, port):
    held.append(connection := socket.create_connection((address, int(port))))
    with tempfile.TemporaryFile() as zeros:
        zeros.truncate(BULK_BYTES // 200)
        for _ in range(200):
            zeros.seek(0)
            connection.sendfile(zeros)


options = dict(word.partition("=")[::2] for word in sys.argv[1:])
held.append(os.open("/dev/nvidia0", os.O_RDONLY))
with open(f"{tempfile.mkdtemp()}/libnccl.so.2.27.3", "w+b") as library:
    map_file(library)
with tempfile.NamedTemporaryFile(prefix="nccl-", dir="/dev/shm") as pool:  # NCCL's sign that it has connected
    map_file(pool)
if "send" in options:
    send_bulk(*options["send"].split(":"))
if "run" in options:
    held.append(subprocess.Popen(options["run"].split(","), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
if "tcp" in options:
    held.append(listener := socket.create_server(("198.51.100.1", 0)))
    held.append(socket.create_connection(listener.getsockname(), source_address=("192.0.2.1", 0)))
if "rdma" in options:
    threading.excepthook = lambda failure: (print(failure, flush=True), os._exit(1))
    threading.Thread(target=hold_queue_pairs).start()
    is_ready.wait()
if "retitled" in options:
    with open("/proc/self/stat") as stat:
        start, end = map(int, stat.read().split()[49:51])
    ctypes.memset(start, 0, end - start)
print("ready", flush=True)
threading.Event().wait()
