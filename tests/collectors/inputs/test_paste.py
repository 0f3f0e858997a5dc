import contextlib
import html
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.gpu.tools.nvidia_query import parse_query
from hostcheck.collectors.inputs.paste import load_paste
from hostcheck.collectors.sources.decoding import decode_text
from tests.collectors import tool_texts as texts
from tests.collectors.tool_texts import MATRIX, damaged, seeded
from tests.places import SHARED

SAMPLES = SHARED / "samples"
OUTPUTS = {
    "nvidia-smi_topo_-m": MATRIX,
    "nvidia-smi_-q_-x": texts.NVIDIA_XML,
    "nvidia-smi_nvlink_-s": texts.NVLINKS,
    "rocm-smi_--showbus": texts.ROCM_BUS,
    "rocm-smi_--showtopo": texts.ROCM_TOPOLOGY,
    "rocm-smi_--json": texts.ROCM_JSON,
    "lspci_-vvv": texts.LSPCI,
    "lstopo_--of_xml": texts.NCCL_XML,
    "ibv_devinfo_-v": texts.DEVINFO,
    "ibstat": texts.IBSTAT,
    "ibdev2netdev": texts.IBDEV2NETDEV,
    "rocm-smi": texts.ROCM_PLAIN,
    "collect_env": texts.COLLECT_ENV,
    "ibstatus": texts.IBSTATUS,
    "rdma_link_-j": texts.RDMA_LINK_JSON,
    "lspci_-tv": texts.LSPCI_TREE,
    "rdma_link": texts.RDMA_LINK,
    "show_gids": texts.SHOW_GIDS,
    "rdma_res_show_qp": texts.QUEUE_PAIRS,
    "lldpctl_-f_keyvalue": texts.LLDP,
    "mlnx_qos_-i_nic": texts.MLNX_QOS,
    "dcb_pfc_show_dev_nic": texts.DCB_PFC,
    "dcb_app_show_dev_nic": "dscp-prio AF31:3\n",
    "ethtool_-S_nic": texts.COUNTERS,
    "ethtool_-a_rail4": texts.PAUSE,
    "dmesg": texts.XID,
    "ss_-Htine": (
        "ESTAB 0 0 192.0.2.10:40001 192.0.2.11:50001 uid:1000 ino:75000 sk:2 cgroup:/ <->\n"
        "\t ts sack cubic rto:204 bytes_sent:812 bytes_acked:812 bytes_received:40000\n"
    ),
}


def load(paste):
    tree = load_paste(io.BytesIO(paste if isinstance(paste, bytes) else paste.encode()), "paste.txt")
    return {name: tree.files[f"/commands/{name}"].decode().split() for name in tree.entries("/commands")}


def each_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.splitlines())


FORMS = {
    "prompts": lambda text: f"(base) [root@gpu-01 ~]# the-tool\n{text}(base) [root@gpu-01 ~]# \n",
    "fence": lambda text: f"Here it is:\n\n```console\n$ the-tool\n{text}```\n",
    "slack fence": lambda text: f"```{text.strip()}```",
    "jira": lambda text: f"{{code:bash}}\n{text}{{code}}",
    "quoted twice": each_line("> > {}"),
    "indented": each_line("    {}"),
    "unindented": lambda text: re.sub(r"(?m)^\s+", "", text),
    "double spaced": each_line("{}\n"),
    "pdsh": each_line("gpu-01: {}"),
    "quoted pdsh": each_line("> gpu-01.example: {}"),
    "srun": each_line(" 0: {}"),
    "mpirun": each_line("[1,0]<stdout>:{}"),
    "clush -b": lambda text: f"---------------\ngpu-[01-04] (4)\n---------------\n{text}",
    "job log": each_line("2031-05-06T07:08:09.1234567Z {}"),
    "colours": each_line("\x1b[1;32m{}\x1b[0m\x1b[K"),
    "odd spaces": lambda text: text.expandtabs().replace(" ", "\xa0").replace("\n", "\u200b\n"),
    "curly quotes": lambda text: re.sub(r"'(\w+)'", "\u2018\\1\u2019", text),
    "html": lambda text: f"<pre><code>{html.escape(text)}</code></pre>",
    "markdown escapes": lambda text: text.replace("_", "\\_"),
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.replace(" ", "\xa0").encode("latin-1"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_untidy_paste_gives_what_a_clean_one_does(name, form):
    clean = load(OUTPUTS[name])
    assert list(clean) == [name]
    assert load(FORMS[form](OUTPUTS[name])) == clean


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("text", [texts.NVIDIA_TEXT, texts.BUG_REPORT], ids=["nvidia-smi -q", "bug report"])
def test_so_does_one_that_is_stored_in_another_form(text, form):
    def facts(paste):
        found = load(paste)
        return found.keys(), parse_query(" ".join(found["nvidia-smi_-q_-x"]))

    assert facts(FORMS[form](text)) == facts(text)


@pytest.mark.parametrize(
    ("start", "between", "end", "rule"),
    [
        ("| ", " | ", " |", "|---|:-:|---|\n"),
        ("", " | ", "", "--- | --- | ---\n"),
        ("||", "||", "||", ""),
        ("| ", " || ", "", "|-\n"),
        ("│ ", " │ ", " │", "├───┼───┤\n"),
        ("| **", "** | **", "** |", "+----+----+\n"),
        ("<tr><td>", "</td><td>", "</td></tr>", ""),
    ],
)
def test_a_matrix_made_into_a_table(start, between, end, rule):
    table, legend = MATRIX.split("\n\n", 1)
    rows = [start + between.join(row.split("\t")) + end + "\n" for row in table.splitlines()]
    assert load(rule.join(rows) + legend) == load(MATRIX)


@seeded
@given(st.permutations([name for name in OUTPUTS if "_nic" not in name]))
def test_tools_in_any_order_with_nothing_between_them(names):
    found = load("".join(OUTPUTS[name] for name in names))
    assert found.keys() == set(names)
    for name in names:
        alone = load(OUTPUTS[name])[name]
        assert found[name][: len(alone)] == alone


def test_interfaces_come_from_command_lines():
    paste = f"# mlnx_qos -i rail0\n{texts.MLNX_QOS}$ sudo mlnx_qos --interface=rail1.7\n{texts.MLNX_QOS}"
    paste += f"$ dcb app show dev rail2\n$ ethtool -S rail2 | grep -v ': 0'\n{texts.COUNTERS}"
    found = load(paste)
    assert found.keys() == {"mlnx_qos_-i_rail0", "mlnx_qos_-i_rail1.7", "dcb_app_show_dev_rail2", "ethtool_-S_rail2"}
    assert found["dcb_app_show_dev_rail2"] == []


def test_the_one_named_interface_stands_for_the_unnamed():
    assert load(texts.MLNX_QOS + texts.PAUSE).keys() == {"mlnx_qos_-i_rail4", "ethtool_-a_rail4"}
    assert load(texts.DCB_PFC + texts.RDMA_LINK).keys() == {"dcb_pfc_show_dev_rail4", "rdma_link"}


def test_a_failing_nvidia_smi():
    error = "Failed to initialize NVML: Driver/library version mismatch"
    assert load(f"{error}\nAny idea?") == {"nvidia-smi_-q_-x": error.split(), "nvidia-smi_-q_-x.status": ["1"]}


def test_a_reply_may_quote_the_same_output():
    assert list(load(f"{MATRIX}\nOn Monday you wrote:\n{FORMS['quoted twice'](MATRIX)}")) == ["nvidia-smi_topo_-m"]


def test_a_last_gpu_with_every_link_down_is_no_cut():
    down = "GPU 1: NVIDIA H100 (UUID: GPU-02)\nNVML: Unable to retrieve NVLink information as all links are inactive\n"
    assert load(texts.NVLINKS + down)["nvidia-smi_nvlink_-s"][-1] == "inactive"


def test_a_list_of_gpus_is_not_their_nvlink_status():
    assert list(load(f"GPU 0: NVIDIA H100 (UUID: GPU-01)\n{MATRIX}")) == ["nvidia-smi_topo_-m"]


@pytest.mark.parametrize(
    ("paste", "cause"),
    [
        ("\ufeff \r\n", "is empty"),
        ("Dear support,", "not a capture"),
        (bytes(range(256)), "not a capture"),
        ("gpu-01:1:1 [0] NCCL INFO Using network Socket", "hostcheck nccl --log"),
        ('{"schema": 1, "findings": []}', "hostcheck compare"),
        (MATRIX[: MATRIX.index("GPU1\tNV4")], "cut short"),
        (MATRIX.partition("\n")[2], "no header"),
        (texts.NVIDIA_XML[:-20], "cut short"),
        (texts.ROCM_JSON[:-5], "cut short"),
        (texts.NVLINKS + texts.NVLINKS.replace("GPU 0", "GPU 1").rpartition("\t")[0], "too few links"),
        (texts.DCB_PFC[:-9], "cut short"),
        (texts.MLNX_QOS[:-9], "each priority"),
        (texts.IBSTAT[:60], "cut short"),
        (MATRIX + MATRIX.replace("PIX", "PXB"), "2 different outputs of `nvidia-smi topo -m`"),
        (texts.MLNX_QOS + texts.MLNX_QOS.replace("pcp", "dscp"), "Keep the command line"),
        (each_line("a: {0}\nb: {0}")(MATRIX), r"several hosts \(a, b\)"),
        (each_line("a: {0}\nb: {0}")(texts.NCCL_XML), "several hosts"),
        (f"a: {texts.XID}b: {texts.XID}", "several hosts"),
        (f"me@a:~$ ibstat\n{texts.IBSTAT}me@b:~$ nvidia-smi topo -m\n{MATRIX}", "several hosts"),
        ("".join(f"{'-' * 16}\n{host}\n{'-' * 16}\n{MATRIX}" for host in "ab"), "several hosts"),
        ("x\n" * 500_001, "500,000 lines"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals_name_the_cause(paste, cause):
    with pytest.raises(InputError, match=f"^paste.txt.*{cause}"):
        load(paste)


@seeded
@given(damaged("".join(OUTPUTS.values())) | st.sampled_from(list(OUTPUTS.values())).flatmap(damaged) | st.binary())
def test_a_damaged_paste_gives_commands_or_an_input_error(paste):
    with contextlib.suppress(InputError):
        assert all(re.fullmatch(r"[\w.-]+", name) for name in load(paste))


@pytest.mark.parametrize(
    "words", ["café", "€5", "“a” \u2013 b\u2026", "±3 °C µs", "©®™ ", "\x1b[4mGPU0\x1b[0m é", "é" * 9]
)
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252"]
)
def test_decoding(encoding, words):
    assert decode_text(f"reason = '{words}'\r\nb\rc\n".encode(encoding)) == f"reason = '{words}'\nb\nc\n"


@seeded
@given(st.binary())
def test_any_bytes_decode(data):
    assert not {"\r", "\ufeff"} & set(decode_text(data))


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the real samples")
def test_every_real_sample_is_recognised():
    # A folder of tools' outputs says where they came from. The others hold the notes of experiments.
    paths = []
    for sources in SAMPLES.glob("*/SOURCES.tsv"):
        outputs = (path for path in sources.parent.iterdir() if path.suffix in (".txt", ".xml", ".json"))
        paths += [path for path in outputs if path.stem != "expected"]
    assert paths
    for path in paths:
        assert len({name.removesuffix(".status") for name in load(path.read_bytes())}) == 1, path


@pytest.mark.parametrize("form", FORMS)
def test_an_untidy_kernel_log_in_json_gives_what_a_clean_one_does(form):
    assert load(FORMS[form](texts.DMESG_JSON)) == load(texts.DMESG_JSON)


def test_a_backslash_in_json_is_no_markdown_escape():
    assert load(json.dumps({"dmesg": [{"msg": "ACPI: \\_SB_"}]})) == {"dmesg": ["ACPI:", "\\_SB_"]}
