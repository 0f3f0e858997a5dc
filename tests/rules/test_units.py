import pytest

from hostcheck.rules.units import byte_size, duration


@pytest.mark.parametrize(
    ("count", "text"),
    [
        (0, "0 kB"),
        (500, "0.5 kB"),
        (999_000, "999 kB"),
        (1e6, "1.0 MB"),
        (9.9e9, "9.9 GB"),
        (1e10, "10 GB"),
        (1e12, "1.0 TB"),
    ],
)
def test_a_size_has_a_decimal_only_below_ten(count, text):
    assert byte_size(count) == text


@pytest.mark.parametrize(
    ("seconds", "text"), [(119, "119 s"), (120, "2 min"), (7199, "120 min"), (7200, "2.0 h"), (3.6e6, "1000.0 h")]
)
def test_a_unit_of_time_is_used_from_two_of_it(seconds, text):
    assert duration(seconds) == text
