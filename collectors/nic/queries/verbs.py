"""What libibverbs lists, by pyverbs. It holds the GIL while a device hangs, so it runs in a child.

The child is the host's own Python with hostcheck's environment: nothing of a job's is ever loaded.
"""

import importlib.util
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from hostcheck.collectors.sources.query import Query

if TYPE_CHECKING:
    from hostcheck.collectors.sources.programs import ProgramRunner

LIMITS = ("max_qp", "max_qp_wr", "max_sge", "max_cq", "max_cqe", "max_mr", "max_mr_size", "max_pd", "max_srq")
SYSTEM_PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python")
_NO_PYVERBS = 3

# Kept to what the distribution's own Python can run, however old. Ports have the numbers of verbs.h.
_PROGRAM = f"""
import json, os, sys
os.environ["IBV_SHOW_WARNINGS"] = "1"
try:
    import pyverbs.device
except ImportError:
    sys.exit({_NO_PYVERBS})

def describe_port(port):
    speed = getattr(port, "active_speed_ex", 0) or port.active_speed
    return dict(state=int(port.state), width=int(port.active_width), speed=int(speed),
                mtu=int(port.active_mtu), max_mtu=int(port.max_mtu))

def describe(name):
    with pyverbs.device.Context(name=name) as context:
        device = context.query_device()
        ports = [describe_port(context.query_port(number + 1)) for number in range(device.phys_port_cnt)]
        return dict(limits=dict((key, int(getattr(device, key))) for key in {LIMITS}), ports=ports)

listed = [os.fsdecode(device.name) for device in pyverbs.device.get_device_list()]
found = dict()
for name in set(sys.argv[1:]) & set(listed):
    try:
        found[name] = describe(name)
    except Exception:  # one device that cannot be opened must not cost the others
        pass
with open("/proc/self/maps") as maps:
    libraries = [line.split()[-1] for line in maps if os.path.basename(line).startswith("libibverbs")]
print(json.dumps(dict(listed=listed, devices=found, library=libraries[0] if libraries else None)))
"""


def ask(programs: "ProgramRunner", *devices: str) -> Any:
    """List all devices, and open those named.

    The distribution's pyverbs is tried first, because it matches the library.
    """
    own = [sys.executable] if importlib.util.find_spec("pyverbs") else []
    for python in (*filter(os.path.exists, SYSTEM_PYTHONS), *own):
        # Run as root from any folder, `-c` alone would import from that folder.
        program = f"import sys; del sys.path[0]\n{_PROGRAM}"
        output = programs.run([python, "-c", program, *devices], "pyverbs")
        if output.status == 0:
            return json.loads(output.text) | {"warnings": output.error}
        if output.status != _NO_PYVERBS:
            raise OSError(0, "pyverbs gave no answer")
    raise FileNotFoundError(2, "pyverbs is not installed")


VERBS = Query("verbs", ask, runs_in_child=True)
