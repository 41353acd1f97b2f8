"""Input that exceeds a limit is rejected quickly, with a suggested fix."""

import pytest

import bm1gen
from bm1gen.errors import InputError, LimitError
from bm1gen.limits import LIMITS, check_limit


@pytest.mark.parametrize("quantity", LIMITS)
def test_limit_error_suggests_fix(quantity):
    check_limit(quantity, LIMITS[quantity])
    with pytest.raises(LimitError, match=rf"past the limit of {LIMITS[quantity]:,}; \w+ \S+ "):
        check_limit(quantity, LIMITS[quantity] + 1)


def test_table_entry_limit_error_names_input_levels(monkeypatch):
    monkeypatch.setitem(LIMITS, "table entries", 3)
    with pytest.raises(LimitError, match="each hypothesis and input code.*input_levels"):
        bm1gen.Table("s", [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("ngram_range = [1, 33]", "33 words or characters.*limit of 32.*ngram_range"),
        ("token_pattern = 'a{99999999999999999999}'", "token_pattern.*too large"),
    ],
)
def test_text_settings_have_limits(setting, message, tmp_path):
    sensor = '[[sensor]]\nname = "a"\nkind = "count"\nweight = [0, 1]\nrate = [1, 1]\n'
    (tmp_path / "m.toml").write_text(f"hypotheses = [0, 1]\n{sensor}[text]\n{setting}\n")
    with pytest.raises(InputError, match=message):
        bm1gen.load(tmp_path / "m.toml")
