"""Port attributes from pyverbs. It holds the GIL while a device hangs, so it runs in a child."""

import importlib.util
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from hostcheck.collectors.sources.query import Query

if TYPE_CHECKING:
    from hostcheck.collectors.sources.programs import ProgramRunner

_SYSTEM_PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python")
_NO_PYVERBS = 3

# Kept to what the distribution's own Python can run, however old.
_PROGRAM = f"""
import json, sys
try:
    import pyverbs.device
except ImportError:
    sys.exit({_NO_PYVERBS})
found = dict()
for name in sys.argv[1:]:
    try:
        with pyverbs.device.Context(name=name) as context:
            ports = [context.query_port(number + 1) for number in range(context.query_device().phys_port_cnt)]
            found[name] = dict(mtus=[128 << int(port.active_mtu) for port in ports])
    except Exception:  # one device that cannot be opened must not cost the others
        pass
print(json.dumps(found))
"""


def ask(programs: "ProgramRunner", *devices: str) -> Any:
    own = [sys.executable] if importlib.util.find_spec("pyverbs") else []
    for python in (*own, *filter(os.path.exists, _SYSTEM_PYTHONS)):
        # Run as root from any folder, `-c` alone would import from that folder.
        program = f"import sys; del sys.path[0]\n{_PROGRAM}"
        output = programs.run([python, "-c", program, *devices], "pyverbs")
        if output.status == 0:
            return json.loads(output.text)
        if output.status != _NO_PYVERBS:
            raise OSError(0, "pyverbs gave no answer")
    raise FileNotFoundError(2, "pyverbs is not installed")


VERBS = Query("verbs", ask, runs_in_child=True)
