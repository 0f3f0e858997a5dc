"""Runs the tests' commands in the guest: a line of JSON in, a line of JSON out."""

import json
import os
import signal
import subprocess
import tempfile
import time

PORT = "/dev/virtio-ports/lab"
ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": "/root", "LANG": "C.UTF-8", "HOSTCHECK_DEBUG": "1"}


def run(command, timeout):
    # Files, since what a command leaves in the background would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        child = subprocess.Popen(
            ["bash", "-e", "-c", command], stdout=out, stderr=err, env=ENVIRONMENT, cwd="/tmp", start_new_session=True
        )
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            status = None
        return [status, *(os.pread(each.fileno(), 1 << 26, 0).decode(errors="replace") for each in (out, err))]


while not os.path.exists(PORT):
    time.sleep(0.1)
port = os.open(PORT, os.O_RDWR)
open("/mnt/listening", "w").close()  # A request that is sent before a reboot has ended would be lost.
with open(port, "rb") as requests, open(port, "w", closefd=False) as replies:
    for request in requests:
        print(json.dumps(run(*json.loads(request))), file=replies, flush=True)
