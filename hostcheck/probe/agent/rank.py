"""One rank of `probe --nccl`: it runs all-reduces through ctypes, checks the sums and prints what happened.

It runs as a script with the standard library alone, in a process that its parent can kill. With only the library as
its argument, it prints the number of GPUs.

    rank.py LIBRARY [GPU RANK RANKS]
"""

import ctypes
import json
import os
import struct
import sys
import time
from typing import NoReturn

MARK = "hostcheck-rank "
ID_VARIABLE = "HOSTCHECK_NCCL_ID"  # not an argument, which other users could read
_SIZES = (4 << 20, 64 << 20, 1 << 30)
_LONGEST_BEFORE_GROWING = 0.05  # seconds for one all-reduce; the next size is 16 times as large
_REPEATS = 5
_FLOAT32, _SUM, _NOT_READY, _IN_PROGRESS, _LINE_BUFFERED = 7, 0, 600, 7, 1
_HIP_NAMES = {
    "cuInit": "hipInit",
    "cuDeviceGetCount": "hipGetDeviceCount",
    "cuStreamCreate": "hipStreamCreateWithFlags",
    "cuStreamQuery": "hipStreamQuery",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFree_v2": "hipFree",
    "cuMemsetD32_v2": "hipMemsetD32",
    "cuMemcpyDtoH_v2": "hipMemcpyDtoH",
}


class _Id(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


def _say(**fields: object) -> None:
    os.write(1, f"\n{MARK}{json.dumps(fields)}\n".encode())


def _fail(why: str) -> NoReturn:
    _say(result="failed", why=why)
    os._exit(1)


def _value_of(rank: int) -> int:
    """Return a rank's input. The values are small, so that float32 holds their sum exactly."""
    return rank % 64 + 1


class _Rank:
    def __init__(self, library: str) -> None:
        self._is_amd = "rccl" in os.path.basename(library)
        self._nccl = ctypes.CDLL(library)
        # RCCL's handle also finds the calls of the HIP runtime that it is linked to.
        self._gpu = self._nccl if self._is_amd else ctypes.CDLL("libcuda.so.1")
        self._nccl.ncclGetErrorString.restype = ctypes.c_char_p
        self._stream, self._communicator = ctypes.c_void_p(), ctypes.c_void_p()
        self._call_gpu("cuInit", 0)

    def count_gpus(self) -> int:
        count = ctypes.c_int()
        self._call_gpu("cuDeviceGetCount", ctypes.byref(count))
        return count.value

    def join(self, gpu: int, rank: int, ranks: int) -> None:
        if self._is_amd:
            self._call_gpu("hipSetDevice", gpu)
        else:
            device, context = ctypes.c_int(), ctypes.c_void_p()
            self._call_gpu("cuDeviceGet", ctypes.byref(device), gpu)
            self._call_gpu("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
            self._call_gpu("cuCtxSetCurrent", context)
        self._call_gpu("cuStreamCreate", ctypes.byref(self._stream), 0)
        name = _Id()
        if rank == 0:
            self._call_nccl("ncclGetUniqueId", ctypes.byref(name))
            _say(id=bytes(name).hex())
        else:
            name = _Id.from_buffer_copy(bytes.fromhex(os.environ[ID_VARIABLE]))
        self._call_nccl("ncclCommInitRank", ctypes.byref(self._communicator), ranks, name, rank)
        _say(has_started=True)

    def measure(self, rank: int, ranks: int) -> None:
        """Grow the message while every rank finds it quick and has room for the next."""
        expected = struct.pack("f", sum(map(_value_of, range(ranks))))
        votes, buffers = self._allocate(_SIZES[0]), self._allocate(_SIZES[0])
        if not votes or not buffers:
            _fail("the GPU has no free memory")
        is_right = True
        for size, larger in zip(_SIZES, (*_SIZES[1:], 0), strict=True):
            assert buffers
            self._all_reduce(buffers, size, _value_of(rank), 1)  # The first one also connects, so it is not timed.
            seconds = self._all_reduce(buffers, size, _value_of(rank), _REPEATS)
            is_right = is_right and self._holds(buffers[1], size, expected)
            for buffer in buffers:
                self._call_gpu("cuMemFree_v2", buffer)
            buffers = self._allocate(larger) if larger and seconds < _LONGEST_BEFORE_GROWING else None
            self._all_reduce(votes, _SIZES[0], 0 if buffers else 1, 1)
            if not self._holds(votes[1], _SIZES[0], bytes(4)):
                break
        bus_bandwidth = size / seconds * 2 * (ranks - 1) / ranks / 1e9
        _say(result="ok" if is_right else "wrong", bytes=size, busbw=bus_bandwidth)
        self._call_nccl("ncclCommDestroy", self._communicator)

    def _allocate(self, size: int) -> tuple[ctypes.c_void_p, ctypes.c_void_p] | None:
        buffers = ctypes.c_void_p(), ctypes.c_void_p()
        for buffer in buffers:
            if self._try_gpu("cuMemAlloc_v2", ctypes.byref(buffer), ctypes.c_size_t(size)):
                return None
        return buffers

    def _all_reduce(self, buffers: tuple[ctypes.c_void_p, ...], size: int, value: int, repeats: int) -> float:
        """Return the seconds that each took."""
        count = ctypes.c_size_t(size // 4)
        for buffer, content in zip(buffers, (value, -1), strict=True):
            self._call_gpu("cuMemsetD32_v2", buffer, struct.unpack("i", struct.pack("f", content))[0], count)
        start, error = time.monotonic(), ctypes.c_int()
        for _ in range(repeats):
            self._call_nccl("ncclAllReduce", *buffers, count, _FLOAT32, _SUM, self._communicator, self._stream)
        # Synchronizing the stream would never return if a peer has gone.
        while (status := self._try_gpu("cuStreamQuery", self._stream)) == _NOT_READY:
            self._call_nccl("ncclCommGetAsyncError", self._communicator, ctypes.byref(error))
            if error.value not in (0, _IN_PROGRESS):
                _fail(f"the all-reduce failed: {self._nccl.ncclGetErrorString(error).decode()}")
            time.sleep(0.0001)
        if status:
            _fail(f"the all-reduce failed with error {status} of the GPU's runtime")
        return (time.monotonic() - start) / repeats

    def _holds(self, buffer: ctypes.c_void_p, size: int, number: bytes) -> bool:
        piece, expected = ctypes.create_string_buffer(_SIZES[0]), number * (_SIZES[0] // 4)
        for offset in range(0, size, _SIZES[0]):
            start = ctypes.c_void_p((buffer.value or 0) + offset)
            self._call_gpu("cuMemcpyDtoH_v2", piece, start, ctypes.c_size_t(_SIZES[0]))
            if piece.raw != expected:
                return False
        return True

    def _name_of(self, call: str) -> str:
        return _HIP_NAMES.get(call, call) if self._is_amd else call

    def _try_gpu(self, call: str, *arguments: object) -> int:
        return int(getattr(self._gpu, self._name_of(call))(*arguments))

    def _call_gpu(self, call: str, *arguments: object) -> None:
        if status := self._try_gpu(call, *arguments):
            _fail(f"{self._name_of(call)} failed with error {status}")

    def _call_nccl(self, call: str, *arguments: object) -> None:
        if status := getattr(self._nccl, call)(*arguments):
            _fail(f"{call} failed: {self._nccl.ncclGetErrorString(status).decode()}")


def main(library: str, *place: str) -> None:
    """Run the rank, or count the GPUs."""
    libc = ctypes.CDLL(None)
    # NCCL logs through C's stdout, whose buffer would be lost when a hung rank is killed.
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _LINE_BUFFERED, ctypes.c_size_t(0))
    try:
        this = _Rank(library)
    except OSError as error:
        _fail(str(error))
    if not place:
        _say(gpus=this.count_gpus())
        return
    gpu, rank, ranks = map(int, place)
    this.join(gpu, rank, ranks)
    this.measure(rank, ranks)


if __name__ == "__main__":
    main(*sys.argv[1:])
