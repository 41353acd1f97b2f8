"""A kind of term that is defined only here works in every engine, parallel and folded."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import softmax
from support import assert_gateware_equal, make_random_inputs

import bm1gen
from bm1gen.evidence.term import Term

READINGS, RATE = np.arange(1 << 13), 1 / 300  # of a Laplace distribution, in nats per code
SHIFT = 13


class LaplaceTerm(Term, frozen=True, tag="laplace"):
    """`abs(code - centre) * slope >> SHIFT`."""

    centre: np.ndarray
    slope: int

    fields = ("centre",)
    description = "computed as distances"

    @classmethod
    def lower(cls, sensor, scale, quantization):
        if not sensor.name.startswith("laplace"):
            return None
        slope = round(RATE / quantization.step * 2**SHIFT)
        width = min((scale.count * slope >> SHIFT).bit_length(), quantization.max_width)
        return cls(sensor.likelihood.argmax(axis=1).astype(np.uint16), slope, count=scale.count, width=width)

    def build_cost(self, operands):
        distance = abs((operands.code - operands.fields["centre"]).register()).register()
        return (distance.scale(self.slope) >> SHIFT).register()

    def bound_error(self, sensor, scale, step):
        return 1.5 * step


def compile_case(engine, fold):
    state_count = 2 if engine == "filter" else 3
    centres = np.random.default_rng(0).integers(3500, 4500, size=(2, state_count))
    sensors = [
        bm1gen.Table(f"laplace{i}", np.exp(-RATE * abs(READINGS - row[:, None]))) for i, row in enumerate(centres)
    ]
    transition = None if engine == "log" else 0.7 * np.eye(state_count) + 0.3 / state_count
    model = bm1gen.Model(range(state_count), sensors, transition=transition)
    return bm1gen.compile(model, engine=engine, **({"fold": True} if fold else {})), centres


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize("engine", ["log", "filter", "tracker"])
def test_new_term_is_chosen_stored_and_exact(engine, fold, tmp_path):
    design, centres = compile_case(engine, fold)
    design.write(tmp_path)
    spec = bm1gen.load_design(tmp_path).spec
    terms = [bank.term for bank in spec.fold.banks] if fold else spec.terms
    assert [type(term) for term in terms] == [LaplaceTerm] * (1 if fold else 2)

    X = np.random.default_rng(1).integers(3000, 5000, size=(200, 2))
    belief, expected = design.model.prior, []
    for logs in -RATE * abs(X[:, :, None] - centres).sum(axis=1):
        expected.append(softmax(np.log(belief) + logs))
        belief = belief if engine == "log" else expected[-1] @ design.model.transition
    assert abs(design.run(X).proba - expected).max() < 0.05

    shallow = replace(spec, fold=replace(spec.fold, logic_depth=4)) if fold else replace(spec, logic_depth=4)
    inputs = make_random_inputs(spec, 12)
    assert_gateware_equal(spec, inputs)
    assert_gateware_equal(shallow, inputs)
    assert shallow.simulate(inputs).values.tolist() == spec.simulate(inputs).values.tolist()
    assert shallow.max_latency_cycles < spec.max_latency_cycles or engine == "tracker"  # its prediction is slower
