"""Plays hosts' metrics to a real Prometheus and Alertmanager that run deploy/'s files, and collects the pages."""

import contextlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.places import CHECKOUT
from tests.serving import running, wait_for

STEP = 15  # seconds between two entries of a timeline, before the speed-up
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _sped_up(name, speed):
    def shorter(match):
        return f"{int(match[1]) * _SECONDS[match[2]] * 1000 // speed}ms"

    return re.sub(r"(?<=[\[ ])(\d+)([smhd])\b", shorter, (CHECKOUT / "deploy/prometheus" / name).read_text())


class _Handler(BaseHTTPRequestHandler):
    """Is every host's exporter, and the pager."""

    def do_GET(self):
        text = self.server.metrics[self.path[1:]]
        self.send_response(503 if text is None else 200)
        self.end_headers()
        self.wfile.write((text or "").encode())

    def do_POST(self):
        page = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.pages.append(page | {"at": self.server.now})
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def _configure_prometheus(folder, hosts, port, alertmanager, speed):
    for name in ("recording.yml", "alerts.yml"):
        (folder / name).write_text(_sped_up(name, speed))
    interval = f"{STEP * 1000 // speed}ms"
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"instance": host, "__metrics_path__": f"/{host}"}}
        for host in hosts
    ]
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": ["recording.yml", "alerts.yml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager.port}"]}]}]},
        "scrape_configs": [{"job_name": "hostcheck", "static_configs": targets}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    return f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"


@contextlib.contextmanager
def played(timeline, folder, speed):
    """Each entry of `timeline` has each host's metrics, or None for a dead exporter. Time runs `speed` times as fast.

    Yields the pages, and the Prometheus and the Alertmanager, which go on seeing the last entry.
    """
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        site.metrics, site.pages, site.now = timeline[0], [], 0
        threading.Thread(target=site.serve_forever, daemon=True).start()
        stack.callback(site.shutdown)
        pager = f"- name: pager\n    webhook_configs: [{{url: 'http://127.0.0.1:{site.server_port}/'}}]"
        (folder / "alertmanager.yml").write_text(_sped_up("alertmanager.yml", speed).replace("- name: pager", pager))
        options = (f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}/alerts")
        alertmanager = stack.enter_context(
            running("prometheus-alertmanager", "--web.listen-address=ADDRESS", "--cluster.listen-address=", *options)
        )
        options = _configure_prometheus(folder, timeline[0], site.server_port, alertmanager, speed)
        prometheus = stack.enter_context(running("prometheus", "--web.listen-address=ADDRESS", *options))
        wait_for(lambda: prometheus.get("/api/v1/targets")[1].count('"health":"up"') == len(timeline[0]), 60)
        wait_for(lambda: str(alertmanager.port) in prometheus.get("/api/v1/alertmanagers")[1])
        for number, metrics in enumerate(timeline):
            site.metrics, site.now = metrics, number * STEP
            time.sleep(STEP / speed)
        yield site.pages, prometheus, alertmanager
