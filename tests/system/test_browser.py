"""Opens the HTML reports in headless Chromium, and asks it how they came out."""

import html
import json
import os
import re
import subprocess

import pytest

from tests.builder import gpu_server
from tests.demo import faulty_server
from tests.fleets import large_fleet, troubled_rack, write_reports

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", *["--no-sandbox"] * (os.geteuid() == 0)),
)
DARK = "--blink-settings=preferredColorScheme=0"
# A report allows no script, so this page holds it in a frame and measures it from outside.
PROBE = """<!DOCTYPE html><pre></pre><script>
function measure(frame) {
  const view = frame.contentWindow, page = frame.contentDocument;
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const light = colour => channels(colour).slice(0, 3)
    .map((c, at) => ((c / 255 + 0.055) / 1.055) ** 2.4 * [0.2126, 0.7152, 0.0722][at]).reduce((a, b) => a + b);
  const behind = node => {
    const colour = view.getComputedStyle(node).backgroundColor;
    return channels(colour)[3] === 0 ? behind(node.parentElement) : colour;
  };
  const contrast = node => {
    const pair = [view.getComputedStyle(node).color, behind(node)].map(each => light(each) + 0.05);
    return Math.max(...pair) / Math.min(...pair);
  };
  const written = [...page.body.querySelectorAll("*")].filter(node => node.innerText && !node.children.length);
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    width: page.documentElement.scrollWidth,
    height: page.documentElement.scrollHeight,
    background: light(behind(page.body)),
    contrast: Math.min(...written.map(contrast)),
    outside: page.querySelectorAll("[src], link, script, [href]:not([href^='#'])").length,
    fetched: view.performance.getEntriesByType("resource").length,
    rules: page.querySelector(".rules")?.getBoundingClientRect(),
    marked: [...page.querySelectorAll(".box:has(.fault) > b")].map(node => node.innerText),
  });
}
</script><iframe onload="measure(this)" style="border: 0" width="WIDTH" srcdoc="REPORT"></iframe>
"""


def chromium(folder, *arguments):
    command = ["chromium", *FLAGS, f"--user-data-dir={folder}/profile", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def look(folder, report, width, *flags):
    probe = folder / "probe.html"
    probe.write_text(PROBE.replace("WIDTH", str(width)).replace("REPORT", html.escape(report)), encoding="utf-8-sig")
    dumped = chromium(folder, *flags, "--dump-dom", probe.as_uri())
    return json.loads(html.unescape(re.search("(?s)<pre>(.*?)</pre>", dumped)[1]))


@pytest.fixture
def pages(tmp_path, hostcheck):
    def page(name):
        if name == "fleet":
            return hostcheck("compare", write_reports(troubled_rack(), tmp_path / name), "--format", "html").out
        server = faulty_server() if name == "faulty" else gpu_server(8, "<i>a-very-long-name</i>" * 4)
        return hostcheck("run", "--from", server.write(tmp_path / name), "--format", "html").out

    return page


@pytest.mark.parametrize(("width", "flags"), [(1280, ()), (360, (DARK,))])
@pytest.mark.parametrize(
    ("name", "words", "marked"),
    [
        ("healthy", "<i>a-very-long-name</i>", set()),
        ("faulty", "pfc-disabled", {"mlx5_2", "mlx5_3"}),
        ("fleet", "should be on leaf-0", set()),
    ],
)
def test_a_page_fits_is_legible_and_fetches_nothing(name, words, marked, width, flags, pages, tmp_path):
    seen = look(tmp_path, pages(name), width, *flags)
    assert words in seen["text"]
    assert {each for each in seen["marked"] if each.startswith("mlx5")} == marked
    assert seen["width"] <= width
    assert (seen["background"] < 0.1) == bool(flags)
    assert seen["contrast"] >= 4.5  # WCAG AA
    assert (seen["outside"], seen["fetched"]) == (0, 0)


def test_thousands_of_hosts_take_a_few_screens(tmp_path, hostcheck):
    (tmp_path / "all.json").write_text(json.dumps(list(large_fleet(5000))))
    seen = look(tmp_path, hostcheck("compare", tmp_path / "all.json", "--format", "html").out, 1280)
    assert "5000 hosts" in seen["text"]
    assert seen["height"] < 6000
    assert (seen["rules"]["bottom"] < 720, seen["rules"]["right"] <= 1280) == (True, True)


def test_a_page_prints_on_a_few_sheets(pages, tmp_path):
    (tmp_path / "report.html").write_text(pages("faulty"), encoding="utf-8")
    chromium(tmp_path, f"--print-to-pdf={tmp_path}/report.pdf", (tmp_path / "report.html").as_uri())
    assert 1 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 5
