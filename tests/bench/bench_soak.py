"""`serve` under many clients, then over many cycles: python -m tests.bench.bench_soak [CAPTURE_FOLDER]"""

import argparse
import contextlib
import http.client
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.bench.served_host import USUAL_INTERVAL, served_host
from tests.serving import replace_file

CLIENTS = 50
MOST_GROWTH_MIB = 1
_PROOFS = {"/metrics": b"\nhostcheck_status ", "/healthz": b"ok", "/report": b'"checks"'}


def hold_clients(host, seconds):
    def ask_until_the_end(number):
        """Half of the clients keep their connection, and half make a new one each time."""
        latencies, errors = [], 0
        with contextlib.closing(server.connect()) as connection:
            while time.monotonic() < end:
                path, began = list(_PROOFS)[(number + len(latencies)) % len(_PROOFS)], time.monotonic()
                try:
                    connection.request("GET", path, headers={"Connection": "close"} if number % 2 else {})
                    response = connection.getresponse()
                    errors += _PROOFS[path] not in response.read() or response.status != 200
                except (OSError, http.client.HTTPException):
                    errors += 1
                    connection.close()
                latencies.append(time.monotonic() - began)
        return latencies, errors

    with host.serve(1) as (server, _), ThreadPoolExecutor(CLIENTS) as pool:
        end = time.monotonic() + seconds
        results = list(pool.map(ask_until_the_end, range(CLIENTS)))
        cycles, memory = server.value("hostcheck_runs_total"), psutil.Process(server.process.pid).memory_info().rss
    latencies, errors = [each for found, _ in results for each in found], sum(count for _, count in results)
    print(
        f"{CLIENTS} clients for {seconds} s: {len(latencies)} requests, {errors} errors, "
        f"median {statistics.median(latencies) * 1e3:.0f} ms, slowest {max(latencies) * 1e3:.0f} ms; "
        f"{cycles:.0f} cycles beside them, {memory / 2**20:.1f} MiB"
    )
    return not errors and cycles >= seconds / USUAL_INTERVAL


def hold_steady(host, cycles):
    """A port goes down and comes back now and then, so that findings come and go too."""
    port = min(host.folder.glob("sys/class/infiniband/*/ports/1/state"))
    readings = []
    with host.serve(0.001) as (server, _):
        process = psutil.Process(server.process.pid)
        while (done := server.value("hostcheck_runs_total")) < cycles:
            host.set_age(done * 15)
            replace_file(port, "1: DOWN\n" if done % 500 > 450 else "4: ACTIVE\n")
            server.get("/report")
            time.sleep(0.5)
            readings.append((process.memory_info().rss / 2**20, process.num_fds()))
        errors = server.value("hostcheck_run_errors_total")
    tenth = max(len(readings) // 10, 1)
    # The first tenth warms up.
    early, late = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (readings[tenth : 2 * tenth], readings[-tenth:])
    )
    print(
        f"{done:.0f} cycles, {errors:.0f} errors: from {early[0]:.1f} to {late[0]:.1f} MiB, "
        f"from {early[1]:g} to {late[1]:g} descriptors"
    )
    return not errors and late[0] - early[0] <= MOST_GROWTH_MIB and late[1] <= early[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", nargs="?")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--cycles", type=int, default=20_000)
    options = parser.parse_args()
    with served_host(options.capture) as host:
        return 0 if all([hold_clients(host, options.seconds), hold_steady(host, options.cycles)]) else 1


if __name__ == "__main__":
    sys.exit(main())
