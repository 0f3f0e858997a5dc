"""One end of a transfer with the real NIXL or Mooncake: LIBRARY own|read ADDRESS FOLDER.

The owner leaves its buffer's address in FOLDER, and the reader reads 1.3 GB from it. Both then stay alive.
"""

import ctypes
import os
import pickle
import sys
import threading
import time
from pathlib import Path

SIZE, READS = 16 << 20, 80
library, role, own_address, folder = sys.argv[1:]
meeting = Path(folder, "meeting")
gpu = os.open("/dev/nvidia0", os.O_RDONLY)
buffer = ctypes.create_string_buffer(SIZE)
address = ctypes.addressof(buffer)


def meet(own):
    """The owner publishes what it is given. The reader waits for that, and returns it."""
    if role == "own":
        meeting.with_suffix(".new").write_bytes(pickle.dumps((own, address)))
        meeting.with_suffix(".new").rename(meeting)
        threading.Event().wait()
    while not meeting.exists():
        time.sleep(0.1)
    return pickle.loads(meeting.read_bytes())


if library == "nixl":
    from nixl_cu12 import nixl_agent

    agent = nixl_agent(role)
    agent.register_memory([(address, SIZE, 0, "")], "DRAM")
    metadata, far_address = meet(agent.get_agent_metadata())
    peer = agent.add_remote_agent(metadata)
    here, there = (agent.get_xfer_descs([(each, SIZE, 0)], "DRAM") for each in (address, far_address))
    transfer = agent.initialize_xfer("READ", here, there, peer)
    for _ in range(READS):
        state = agent.transfer(transfer)
        while state == "PROC":
            time.sleep(0.001)
            state = agent.check_xfer_state(transfer)
        assert state == "DONE"
else:
    from mooncake.engine import TransferEngine

    engine = TransferEngine()
    assert engine.initialize(own_address, "P2PHANDSHAKE", "rdma", "mlx5_0") == 0
    assert engine.register_memory(address, SIZE) == 0
    peer, far_address = meet(f"{own_address}:{engine.get_rpc_port()}")
    for _ in range(READS):
        assert engine.transfer_sync_read(peer, address, far_address, SIZE) == 0
print("done", flush=True)
threading.Event().wait()
