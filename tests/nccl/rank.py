"""One rank of a job. It runs all-reduces through ctypes, checks the sum, and prints each step as a line of JSON.

RANK, WORLD_SIZE and LOCAL_RANK place it. Rank 0 leaves the communicator's id in the file that ID_FILE names.
"""

import argparse
import ctypes
import json
import os
import struct
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

FLOAT32, SUM, NOT_READY, IN_PROGRESS = 7, 0, 600, 7
RANK, RANKS, GPU = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


def say(step, **fields):
    ctypes.CDLL(None).fflush(None)  # NCCL's log is block-buffered.
    print(json.dumps({"rank": RANK, "step": step, **fields}), flush=True)


def fail(why):
    say("failed", why=why)
    os._exit(1)


def call(name, *arguments):
    if status := getattr(nccl if name.startswith("nccl") else cuda, name)(*arguments):
        fail(f"{name} returned {status}")


def open_gpu():
    """Make the rank's GPU the current one, and return a stream on it."""
    device, context, stream = c_int(), c_void_p(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), GPU)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuStreamCreate", byref(stream), 0)
    return stream


def filled_buffer(floats, value):
    buffer = c_void_p()
    call("cuMemAlloc_v2", byref(buffer), c_size_t(4 * floats))
    call("cuMemsetD32_v2", buffer, int.from_bytes(struct.pack("f", value), "little"), c_size_t(floats))
    return buffer


def join():
    """Return the communicator of all ranks."""
    path, name, communicator = Path(os.environ["ID_FILE"]), UniqueId(), c_void_p()
    if RANK == 0:
        call("ncclGetUniqueId", byref(name))
        path.with_suffix(".new").write_bytes(name)
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.02)
    call("ncclCommInitRank", byref(communicator), RANKS, UniqueId.from_buffer_copy(path.read_bytes()), RANK)
    return communicator


def wait(stream, communicator):
    """Wait for the stream by polling, because cuStreamSynchronize never returns once a peer is gone."""
    state = c_int()
    while cuda.cuStreamQuery(stream) == NOT_READY:
        call("ncclCommGetAsyncError", communicator, byref(state))
        if state.value not in (0, IN_PROGRESS):
            fail(f"the all-reduce ended with error {state.value}")
        time.sleep(0.001)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=float, default=4, help="the size of each all-reduce")
    parser.add_argument("--count", type=int, default=3, help="the number of all-reduces")
    parser.add_argument("--pause", type=float, default=0, help="seconds to sleep after each one")
    options = parser.parse_args()
    floats, stream = int(options.mib * 2**18), open_gpu()
    mine, result = filled_buffer(floats, RANK + 1), filled_buffer(floats, 0)
    communicator = join()
    say("joined")
    for _ in range(options.count):
        call("ncclAllReduce", mine, result, c_size_t(floats), FLOAT32, SUM, communicator, stream)
        wait(stream, communicator)
        time.sleep(options.pause)
    sums = ctypes.create_string_buffer(4 * floats)
    call("cuMemcpyDtoH_v2", sums, result, c_size_t(4 * floats))
    say("done", right=sums.raw == struct.pack("f", RANKS * (RANKS + 1) / 2) * floats)
    time.sleep(3600)  # The test inspects the live job, and then ends it.


if __name__ == "__main__":
    main()
