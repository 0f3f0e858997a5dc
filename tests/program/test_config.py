import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.errors import InputError
from hostcheck.config import load_config, parse_config
from tests.builder import gpu_server
from tests.checking import check

CONFIG = '[roce]\nmode = "lossless"\n\n[nics]\nother = ["mlx5_8"]\n'
SILENCE = '[[silence]]\nrule = "pfc-disabled"\nreason = "ticket 12"\n'


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CONFIG.encode(),
        CONFIG.replace("\n", "\r\n").encode("utf-16"),
        CONFIG.replace("\n", "\r").encode(),
        CONFIG.replace(" ", "\xa0").encode(),
        CONFIG.replace('"lossless"', "\u201clossless\u201d").encode(),
        CONFIG.replace("mlx5_8", "mlx5_8\u200b").encode(),
        f"```toml\n{CONFIG}```\n".encode(),
        f"# caf\xe9\n{CONFIG}".encode("latin-1"),
    ],
)
def test_a_config_from_any_editor_reads_the_same(tmp_path, saved):
    (path := tmp_path / "config.toml").write_bytes(saved)
    assert load_config(str(path), gpu_server(1).capture()).policy == parse_config([("clean", CONFIG)]).policy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[roce]\nmod = 1", 'unknown key "roce.mod"; did you mean "mode"?'),
        ("[rocee]", 'did you mean "roce"?'),
        ('[roce]\nmode = "fast"', "must be one of auto, lossless"),
        ('[expect]\ngpus = "8"', "must be a whole number"),
        ("[thresholds]\nlink_downs = nan", "must be a number"),
        ('[severity]\npfc-disabed = "info"', 'did you mean "pfc-disabled"?'),
        ('[[silence]]\nrule = "pfc-disabled"', "needs a reason"),
        (SILENCE.replace("[[silence]]", "[silence]"), "two brackets"),
        (SILENCE + 'until = "soon"', "must be a date"),
        ("roce = 1", "must be a section"),
        ("[roce\n", "line 1"),
    ],
)
def test_a_bad_config_names_its_file_and_the_cause(text, message):
    with pytest.raises(InputError, match=r"^site\.toml: ") as raised:
        parse_config([("site.toml", text)])
    assert message in str(raised.value)


@given(
    st.lists(
        st.sampled_from([*(CONFIG + SILENCE).splitlines(), "until = 2027-01-01", "mode = [[]]", "rule = 1"]) | st.text()
    )
)
def test_any_text_is_a_config_or_an_input_error(lines):
    try:
        assert parse_config([("site.toml", "\n".join(lines))]).deadline > 0
    except InputError as error:
        assert str(error).startswith("site.toml: ")


def test_conf_d_overrides_by_key_and_adds_silences():
    server = gpu_server(1)
    server.files |= {
        "/etc/hostcheck/config.toml": CONFIG + SILENCE,
        "/etc/hostcheck/conf.d/10-rack.toml": '[roce]\nmode = "lossy"\n' + SILENCE,
        "/etc/hostcheck/conf.d/10-rack.toml.bak": "rubbish",
    }
    policy = load_config(None, server.capture()).policy
    assert (policy.roce_mode, policy.other_nics, len(policy.silences)) == ("lossy", ("mlx5_8",), 2)


# The built server's date is 2026-09-22.
@pytest.mark.parametrize(
    ("more", "is_silenced"),
    [
        ("", True),
        ('subject = "mlx5_1"\nhost = "gpu-*"\nuntil = 2026-09-22', True),
        ("until = 2026-09-21", False),
        ('subject = "mlx5_0"', False),
        ('host = "login-*"', False),
    ],
)
def test_a_silenced_finding_is_listed_apart_and_leaves_the_status_alone(more, is_silenced):
    server = gpu_server(3)
    server.nics[1].pfc = ()
    outcome = check(server, config=SILENCE + more).report.outcome
    assert (len(outcome.silenced), len(outcome.findings), outcome.status) == ((1, 0, 0) if is_silenced else (0, 1, 1))


def test_a_severity_can_be_changed_without_waking_the_faults_consequences():
    server = gpu_server(3)
    server.nics[1].pfc = ()
    assert check(server, config='[severity]\npfc-disabled = "critical"').report.outcome.status == 2
    assert check(server, config='[severity]\npfc-disabled = "info"').report.outcome.status == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_config_keeps_its_words_in_any_encoding(tmp_path, encoding):
    reason = "Müller: câble à 5 € \u2026"
    (path := tmp_path / "config.toml").write_bytes(SILENCE.replace("ticket 12", reason).encode(encoding))
    assert load_config(str(path), gpu_server(1).capture()).policy.silences[0].reason == reason
