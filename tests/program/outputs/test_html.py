import json
import re
from html.parser import HTMLParser

from tests.builder import Server, gpu_server
from tests.demo import faulty_server
from tests.fleets import large_fleet, rack, troubled_rack, write_reports
from tests.golden import assert_golden

MARKUP = "\"'><img src=x>&lt;"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [value for name, value in self.attributes if name == attribute]


def body(markup):
    return re.search("(?s)<body>.*", markup)[0]


def test_golden_host(tmp_path, hostcheck):
    ran = hostcheck("run", "--from", faulty_server().write(tmp_path), "--format", "html")
    assert_golden("run-body.html", body(ran.out).partition("<details><summary>The result of each rule")[0])
    page = Page(ran.out)
    assert page.values("href")
    assert {link[1:] for link in page.values("href")} <= set(page.values("id"))


def test_golden_fleet(tmp_path, hostcheck):
    ran = hostcheck("compare", write_reports(troubled_rack(), tmp_path), "--expect", "gpu-07", "--format", "html")
    assert re.findall("<h2>(.*?)</h2>", ran.out)[:3] == ["Failing rules", "Hosts", "Faults by host"]
    card = re.search('href="#([^"]*)">gpu-05<', ran.out)[1]
    assert "RDMA is switched off" in re.search(f'(?s)id="{card}">.*?</article>', ran.out)[0]
    assert {link[1:] for link in Page(ran.out).values("href")} <= set(Page(ran.out).values("id"))
    assert_golden("compare-body.html", body(ran.out))


def test_a_host_with_no_devices_has_no_empty_section(tmp_path, hostcheck):
    markup = hostcheck("run", "--from", Server().write(tmp_path), "--format", "html").out
    assert re.findall("<h2>(.*?)</h2>", markup) == ["System"]


def test_text_from_a_host_stays_text(tmp_path, hostcheck):
    server = gpu_server(4, f"host{MARKUP}")
    server.kernel = server.nics[0].switch = server.nccl_conf["NCCL_NET"] = MARKUP
    server.nics[1].name, server.nics[1].pfc = MARKUP, ()
    for arguments in (
        ["run", "--from", server.write(tmp_path / "capture")],
        ["compare", write_reports([server, *rack(3)], tmp_path / "reports")],
    ):
        page = Page(hostcheck(*arguments, "--format", "html").out)
        assert f"host{MARKUP}" in page.text
        assert "img" not in page.tags
        assert not page.values("src")


def test_a_large_fleet_has_few_rows_and_every_name(tmp_path, hostcheck):
    (tmp_path / "all.json").write_text(json.dumps(list(large_fleet(400))))
    markup = hostcheck("compare", tmp_path, "--format", "html").out
    assert markup.count("<article") < 10
    assert len({title.split()[0] for title in Page(markup).values("title")}) == 400
