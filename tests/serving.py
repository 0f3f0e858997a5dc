"""Starts `hostcheck serve` and other servers on loopback, for tests and benchmarks."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time

from prometheus_client.parser import text_string_to_metric_families


def wait_for(condition, seconds=30):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.02)
    return found


def series_of(text, name):
    """A metric's series as {"label=value label=value": value}."""
    return {
        " ".join(f"{key}={value}" for key, value in sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name
    }


def replace_file(path, text):
    """So that a server that is reading it never sees a part."""
    with open(f"{path}.new", "w") as stream:
        stream.write(text)
    os.replace(f"{path}.new", path)


class Running:
    def __init__(self, process, port, log):
        self.process, self.port, self._log = process, port, log

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def get(self, path, method="GET"):
        """The status and the body."""
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def value(self, name):
        """Of a metric with no labels; None if it is absent."""
        lines = self.get("/metrics")[1].splitlines()
        return next((float(line.split()[1]) for line in lines if line.startswith(f"{name} ")), None)

    def is_listening(self):
        assert self.process.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextlib.contextmanager
def running(*argv):
    """ADDRESS in an argument stands for a free port on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
    with tempfile.TemporaryFile() as log:
        words = [str(word).replace("ADDRESS", f"127.0.0.1:{port}") for word in argv]
        process = subprocess.Popen(words, stdout=log, stderr=log)
        try:
            server = Running(process, port, log)
            wait_for(server.is_listening)
            yield server
        finally:
            process.kill()
            process.wait()


def serving(*options, prelude=""):
    """`prelude` is Python to run in the process first."""
    program = f"{prelude}\nfrom hostcheck.cli import main\nmain()"
    return running(sys.executable, "-c", program, "serve", "--listen=ADDRESS", *options)


def node_exporter(*options):
    return running("prometheus-node-exporter", "--web.listen-address=ADDRESS", "--collector.disable-defaults", *options)
