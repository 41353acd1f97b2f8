import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_random_model

import bm1gen
from bm1gen.errors import InputError, LimitError
from bm1gen.model.file import BUILT_IN_MODELS

WEATHER = BUILT_IN_MODELS["weather"].read_text()


def load_from_text(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "m.toml").write_bytes(text.encode(encoding))
    return bm1gen.load(tmp_path / "m.toml", **options)


def assert_round_trip(model, path):
    bm1gen.save(model, path)
    reloaded = bm1gen.load(path)
    X, _ = model.sample(20, seed=0)
    assert reloaded.classes_.tolist() == model.classes_.tolist()
    assert reloaded.inputs == model.inputs
    assert np.array_equal(reloaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_built_in_models_round_trip(name, tmp_path):
    assert_round_trip(bm1gen.load(name), tmp_path / "m.toml")


@given(
    st.integers(0, 999), st.lists(st.text(max_size=6) | st.just('\\e\x1b\x7f"\n'), min_size=3, max_size=3, unique=True)
)
def test_random_models_round_trip(tmp_path, seed, labels):
    base = make_random_model(seed, 3, 3, zeros=0.3, continuous=True)
    extra = bm1gen.Count(labels[0] + "!", [-1, -np.inf, -2], [1, 0, 2])
    assert_round_trip(bm1gen.Model(labels, [*base.sensors, extra], base.prior, name=labels[1]), tmp_path / "m.toml")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + WEATHER,
        WEATHER.replace("\n", "\r\n"),
        WEATHER.replace(" = ", "\t=\t"),
        WEATHER.replace("format = 1\n", ""),
    ],
    ids=["byte-order mark", "CRLF", "tabs", "no format"],
)
def test_file_format_variants_load(saved, tmp_path):
    X = [["dark", 1010]]
    assert (load_from_text(tmp_path, saved).predict_proba(X) == bm1gen.load("weather").predict_proba(X)).all()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("sigma = 6", "sigam = 6", "sensor 'pressure': unknown key 'sigam'; did you mean 'sigma'"),
        ("sigma = 6", "Sigma = 6", "did you mean 'sigma'"),
        ("step = 2", "steps = 2", "levels: unknown key 'steps'; did you mean 'step'"),
        ("prior =", "priors =", "did you mean 'prior'"),
        ('"gaussian"', '"gausian"', "did you mean 'gaussian'"),
        ('kind = "gaussian"', "", "sensor 'pressure': it needs a `kind`"),
        ("sigma = 6", "", "sensor 'pressure': missing key `sigma`"),
        ("sigma = 6", "sigma = 0", "sensor 'pressure': sigma must be above 0"),
        ("sigma = 6", "sigma = nan", "sigma must be finite"),
        ("sigma = 6", 'sigma = "6"', "sensor 'pressure': sigma: expected"),
        ("sigma = 6", "sigma = 6,5", r"line \d+"),
        ("sigma = 6", "sigma = [1, 2]", "sigma has 2 values, but mean has 3"),
        ("sigma = 6", "sigma = 6\nprior = [1, 1, 1]", "`prior` belongs at the top"),
        ("[0.7, 0.25, 0.05]", "[0.8, 0.25, -0.05]", "sensor 'sky': probabilities must not be negative"),
        ("[0.7, 0.25, 0.05]", "[0, 0, 0]", "all zero in row 1"),
        ("[0.7, 0.25, 0.05]", "[0.7, 0.25, 0.5]", "row 1 of probabilities adds up to 1.45"),
        ("[0.7, 0.25, 0.05]", "[0.7, 0.3]", "all of one length"),
        ("[0.7, 0.25, 0.05]", "[0,7, 0,25, 0,05]", r"line \d+"),
        ('"grey", "dark"]', '"grey"]', "2 readings, but 3 likelihoods"),
        ("probabilities.snow", "probabilities.snov", "did you mean 'snow'"),
        (", snow = 0.1", "", "prior: there is nothing for snow"),
        ("sun = 0.6, rain = 0.3, snow = 0.1", "sun = 0, rain = 0, snow = 0", "prior is all zero"),
        ('"rain", "snow"]', '"rain", "rain"]', "'rain' is there more than once"),
        ('name = "pressure"', 'name = "sky"', "sensor names must differ"),
        ("step = 2", "step = 2, last = 9", "either `step` or `last`"),
        ("step = 2", "step = -2", "a step above 0"),
        ("format = 1", "format = 2", "format 2 is newer"),
        ('"grey", 1002', '"grey"', "example: expected rows of 2"),
        (WEATHER, "# nothing\n", "empty"),
    ],
)
def test_error_names_file_and_field(old, new, cause, tmp_path):
    assert old in WEATHER
    with pytest.raises(InputError, match=rf"m\.toml: .*{cause}"):
        load_from_text(tmp_path, WEATHER.replace(old, new))


def test_non_utf8_encoding_error_suggests_fix(tmp_path):
    with pytest.raises(InputError, match="UTF-8"):
        load_from_text(tmp_path, WEATHER, "utf-16")


def test_resized_grid_keeps_extent(tmp_path):
    text = BUILT_IN_MODELS["boat"].read_text().replace("y = { first = 0, step = 2,", "y = { first = 1, last = 7,")
    grid = load_from_text(tmp_path, text, grid=(4, 3)).grid
    assert (grid.x.values.tolist(), grid.y.values.tolist()) == ([0, 16, 32, 48], [1, 4, 7])


def test_limits_are_checked_before_allocation(tmp_path):
    with pytest.raises(LimitError, match="10,000,000,000 hypotheses"):
        bm1gen.load("boat", grid=100_000)
    with pytest.raises(InputError, match="past the limit"):
        bm1gen.load("boat", grid=10**20)
    with pytest.raises(LimitError, match="levels"):
        load_from_text(tmp_path, WEATHER.replace("count = 31", "count = 1_000_000_000_000"))


def test_circular_bins_wrap_and_round_trip(tmp_path):
    halves = bm1gen.Bins((180,), 0, 360, circular=True)
    bm1gen.save(bm1gen.Model(["east", "west"], [bm1gen.Table("a", np.eye(2), scale=halves)]), tmp_path / "m.toml")
    assert bm1gen.load(tmp_path / "m.toml").predict([10, 190, -10, 370]).tolist() == ["east", "west", "west", "east"]
