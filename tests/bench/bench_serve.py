"""`serve` and `watch` against node_exporter on the same tree: python -m tests.bench.bench_serve [CAPTURE_FOLDER]"""

import statistics
import subprocess
import sys
import time
from collections import Counter

import psutil

from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.trees import FolderTree
from hostcheck.config import Config
from hostcheck.daemon.agent import Agent
from hostcheck.daemon.shared_state import SharedState
from hostcheck.state.memory import State
from tests.bench.ratios import Row, compile_source
from tests.bench.served_host import USUAL_INTERVAL, served_host
from tests.serving import node_exporter, series_of

INTERVAL, WARM_UP, ROUNDS = 0.25, 20, 120
ROWS = (
    Row("serve: CPU for a cycle and a scrape, ms", 3, 3.3),
    Row("serve: scrape latency, ms", 0.2, 0.2),
    Row("serve: resident memory, MiB", 1.9, 2),
    Row("watch: CPU for a refresh, ms", 3, 2.5),
)
REFRESHES = 30


class Meter:
    def __init__(self, server):
        self._process, self._connection = psutil.Process(server.process.pid), server.connect()
        self._latencies, self._cpu = [], sum(self._process.cpu_times()[:2])

    def scrape(self):
        began = time.perf_counter()
        self._connection.request("GET", "/metrics")
        self._connection.getresponse().read()
        self._latencies.append(time.perf_counter() - began)

    def figures(self, cycles):
        cpu = sum(self._process.cpu_times()[:2]) - self._cpu
        return cpu / cycles * 1e3, statistics.median(self._latencies) * 1e3, self._process.memory_info().rss / 2**20


def compare(host):
    options = ("--collector.infiniband", "--collector.netclass", "--web.disable-exporter-metrics")
    with node_exporter(f"--path.sysfs={host.folder}/sys", *options) as theirs, host.serve(INTERVAL) as (ours, age):
        success = series_of(theirs.get("/metrics")[1], "node_scrape_collector_success")
        assert set(success.values()) == {1}, f"node_exporter cannot read this tree: {theirs.log}"
        for rounds in (WARM_UP, ROUNDS):
            first, meters = ours.value("hostcheck_runs_total"), (Meter(ours), Meter(theirs))
            start = time.monotonic()
            for number in range(1, rounds + 1):
                age()
                for meter in meters:
                    meter.scrape()
                time.sleep(max(start + number * INTERVAL - time.monotonic(), 0))
        cycles = ours.value("hostcheck_runs_total") - first
        assert ours.value("hostcheck_status") == 0, ours.log
        served, scraped = meters[0].figures(cycles), meters[1].figures(ROUNDS)
    return (*served, refresh_cpu(host)), (*scraped, scraped[0])


def refresh_cpu(host):
    """In milliseconds, at the usual interval of a second, so that slower facts fall due as often as in use."""
    host.set_age(0)
    command = [sys.executable, "-m", "hostcheck", "watch", "--from", host.folder, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        used = []
        for second in range(1, REFRESHES + 2):
            host.set_age(second)
            assert watch.stdout.readline()
            used.append(sum(psutil.Process(watch.pid).cpu_times()[:2]))
        watch.terminate()
    return (used[-1] - used[0]) / REFRESHES * 1e3


class Counting(Capture):
    """Counts each question once, as the live source answers it once."""

    def __init__(self, folder):
        self.asked = set()
        super().__init__(FolderTree(str(folder)), "host")

    def read(self, path, *limit):
        if not path.startswith("/commands/"):
            self.asked.add(("port counter files" if "counters/" in path else "other files", path))
        return super().read(path, *limit)

    def listing(self, path, keep=None):
        if path != "/commands":
            self.asked.add(("listings", path))
        return super().listing(path, keep)

    def query(self, query, *arguments):
        self.asked.add(("forks" if query.runs_in_child else "ioctl and netlink queries", query.name, *arguments))
        return super().query(query, *arguments)

    def command(self, *argv, keep=None):
        self.asked.add(("forks", *argv))
        return super().command(*argv, keep=keep)

    def stored(self, tool, **arguments):
        """Live, these tools are never run."""
        found = super().stored(tool, **arguments)
        self.asked.discard(("forks", *tool.argv(**arguments)))
        return found

    def stored_commands(self):
        return []


def count_questions(host):
    """Prints each kind of cycle in 15 minutes. True if those that read only counters fork nothing."""
    source, now = Counting(host.folder), 0
    agent = Agent(source, Config(), SharedState(None, State()), USUAL_INTERVAL, is_told_of_xids=True, clock=lambda: now)
    kinds, cycles = {}, Counter()  # by the sections that a cycle reads
    for now in range(0, 900, USUAL_INTERVAL):
        source.asked.clear()
        agent.cycle()
        read = frozenset(name for name, then in agent.facts.read_at.items() if then == now)
        kinds[read] = Counter(question[0] for question in source.asked)
        cycles[read] += 1
    for read in sorted(kinds, key=len):
        listed = ", ".join(f"{count} {kind}" for kind, count in sorted(({"forks": 0} | kinds[read]).items()))
        print(f"{cycles[read]:2} of {cycles.total()} cycles read {len(read)} sections: {listed}")
    return not kinds[min(kinds, key=len)]["forks"]


def main(capture=None):
    compile_source()
    with served_host(capture) as host, served_host(has_job=True) as busy:
        print("with a job of eight ranks:")
        holds = count_questions(busy)
        print("idle:")
        holds &= count_questions(host)
        for row, ours, theirs in zip(ROWS, *compare(host), strict=True):
            holds &= row.holds(ours / theirs, f"{ours:.2f}, node_exporter {theirs:.2f}")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
