"""A network gives the posterior of its full joint distribution, or is refused."""

import itertools

import numpy as np
import pytest

from bm1gen import from_pgmpy
from bm1gen.errors import InputError
from bm1gen.importers.pgmpy import read_network

pytest.importorskip("pgmpy")

BIF = """network pump {
}
variable Fault {
  type discrete [ 2 ] { no, yes };
}
variable Heat {
  type discrete [ 2 ] { low, high };
}
variable Noise {
  type discrete [ 2 ] { low, high };
}
variable Alarm {
  type discrete [ 2 ] { off, on };
}
probability ( Fault ) {
  table 0.9, 0.1;
}
probability ( Heat | Fault ) {
  (no) 0.8, 0.2;
  (yes) 0.3, 0.7;
}
probability ( Noise | Fault ) {
  (no) 0.6, 0.4;
  (yes) 0.1, 0.9;
}
probability ( Alarm | Heat ) {
  (low) 1.0, 0.0;
  (high) 0.5, 0.5;
}"""


def make_random_network(rng, size=6):
    """Return a network, and its joint distribution with an axis for each variable."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    net, states, joint = DiscreteBayesianNetwork(), rng.integers(2, 4, size).tolist(), []
    for node in range(size):
        parents = [int(other) for other in rng.permutation(node) if rng.random() < 0.35]
        shape = [states[parent] for parent in parents]
        table = rng.dirichlet(np.ones(states[node]), shape)
        net.add_node(f"v{node}")
        net.add_edges_from([(f"v{parent}", f"v{node}") for parent in parents])
        values = table.reshape(-1, states[node]).T
        net.add_cpds(TabularCPD(f"v{node}", states[node], values, [f"v{p}" for p in parents], shape))
        joint += [table, [*parents, node]]
    return net, np.einsum(*joint, range(size))


def test_random_network_is_exact_or_rejected_as_dependent():
    outcomes = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        net, joint = make_random_network(rng)
        target, *evidence = rng.permutation(6)[: rng.integers(3, 5)].tolist()
        marginal = np.einsum(joint, range(6), [*evidence, target])
        try:
            model = from_pgmpy(net, f"v{target}", [f"v{node}" for node in evidence])
        except InputError as error:
            assert "not independent" in str(error)
            given = marginal / marginal.sum(axis=tuple(range(len(evidence))))
            product = 1.0
            for axis in range(len(evidence)):
                product = product * given.sum(tuple(set(range(len(evidence))) - {axis}), keepdims=True)
            assert not np.allclose(product, given, rtol=0, atol=1e-12)
            outcomes.append("refused")
        else:
            readings = list(itertools.product(*map(range, marginal.shape[:-1])))
            expected = marginal.reshape(len(readings), -1)
            np.testing.assert_allclose(model.predict_proba(readings), expected / expected.sum(1, keepdims=True))
            outcomes.append("right")
    assert min(outcomes.count("right"), outcomes.count("refused")) >= 10


@pytest.mark.parametrize("form", ["bif", "windows", "xmlbif"])
def test_network_files_load(tmp_path, form):
    path = tmp_path / "pump.bif"
    path.write_bytes(("\ufeff" + BIF.replace("\n", " \r\n") if form == "windows" else BIF).encode())
    if form == "xmlbif":
        from pgmpy.readwrite import BIFReader, XMLBIFWriter

        path = tmp_path / "pump.xml"
        path.write_text(str(XMLBIFWriter(BIFReader(string=BIF + "\n").get_model())))
    model = read_network(path)
    assert (model.name, model.hypotheses, set(model.inputs)) == ("pump", ("no", "yes"), {"Noise", "Alarm"})
    joint = np.array([0.9 * 0.4 * 0.2 * 0.5, 0.1 * 0.9 * 0.7 * 0.5])
    np.testing.assert_allclose(model.predict_proba({"Noise": ["high"], "Alarm": ["on"]})[0], joint / joint.sum())


@pytest.mark.parametrize(
    ("text", "target", "evidence", "message"),
    [
        (BIF, "Fault", ["Noise", "Heat", "Alarm"], "Heat -> Alarm.*would do: Noise, Heat"),
        (BIF, "fault", None, "did you mean 'Fault'"),
        (BIF, "Fault", ["Fault"], "name the evidence"),
        (BIF.replace("0.3, 0.7", "0.3, 0.9"), "Fault", None, "Heat"),
        (BIF.replace("  (yes) 0.3, 0.7;\n", ""), "Fault", None, "Heat"),
        (BIF.replace("0.3, 0.7", "-0.3, 1.3"), "Fault", None, "negative"),
        (BIF[:-40], "Fault", None, "Alarm"),
        ("", "Fault", None, "has 0 variables"),
    ],
    ids=range(8),
)
def test_invalid_network_is_rejected(tmp_path, text, target, evidence, message):
    (tmp_path / "pump.bif").write_text(text)
    with pytest.raises(InputError, match=f"pump.bif: .*{message}"):
        read_network(tmp_path / "pump.bif", target, evidence)


def test_python_code_in_name_is_not_evaluated(tmp_path):
    (tmp_path / "pump.bif").write_text(BIF.replace("yes", "6*7").replace("{ no,", "{ 1/0,").replace("(no)", "(1/0)"))
    assert read_network(tmp_path / "pump.bif").hypotheses == ("1/0", "6*7")


def test_fitted_naive_bayes_network():
    import pandas as pd
    from pgmpy.models import NaiveBayes

    net = NaiveBayes()
    net.fit(pd.DataFrame({"y": list("aaab"), "p": list("uuvv"), "q": list("sttt")}), "y")
    np.testing.assert_allclose(from_pgmpy(net, "y", ["p", "q"]).predict_proba([["v", "t"]]), [[0.4, 0.6]])


def test_explaining_away_is_rejected():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    net = DiscreteBayesianNetwork([("rain", "wet"), ("hose", "wet")])
    either = TabularCPD("wet", 2, [[1, 0, 0, 0], [0, 1, 1, 1]], ["rain", "hose"], [2, 2])
    net.add_cpds(either, *(TabularCPD(cause, 2, [[0.5], [0.5]]) for cause in ("rain", "hose")))
    with pytest.raises(InputError, match="rain -> wet <- hose"):
        from_pgmpy(net, "wet", ["rain", "hose"])
    np.testing.assert_allclose(from_pgmpy(net, "wet", ["rain"]).predict_proba([0, 1]), [[0.5, 0.5], [0, 1]])


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("(yes) 0.3, 0.7;", "default 0.3, 0.7;"),
        ("(no) 0.8, 0.2;", "default 0.8 0.2;  // default 0.5 0.5;"),
        ("(low) 1.0, 0.0;\n  (high) 0.5, 0.5;", "default 0.5, 0.5; (low) 1.0, 0.0;"),
        ("(low) 1.0, 0.0;", "(low) 1.0, 0.0; default 0.1, 0.9;"),
        ("table 0.9, 0.1;", "default 0.9, 0.1;"),
    ],
)
def test_bif_default_entry_equals_explicit_rows(original, replacement, tmp_path):
    (tmp_path / "pump.bif").write_text(BIF.replace(original, replacement))
    model = read_network(tmp_path / "pump.bif")
    joint = np.array([0.9 * 0.4 * 0.2 * 0.5, 0.1 * 0.9 * 0.7 * 0.5])
    np.testing.assert_allclose(model.predict_proba({"Noise": ["high"], "Alarm": ["on"]})[0], joint / joint.sum())


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ("default 0.3, 0.3, 0.4;", "Heat has 2 states, but 3 default probabilities"),
        ("default 0.3, 0.7; default 0.5, 0.5;", "Heat has 2 default entries"),
        ("(yes) 0, 0; default 0.3, 0.7;", "Heat has an entry that is repeated or all zero"),
    ],
)
def test_invalid_bif_default_entry_is_refused(replacement, message, tmp_path):
    (tmp_path / "pump.bif").write_text(BIF.replace("(yes) 0.3, 0.7;", replacement))
    with pytest.raises(InputError, match=message):
        read_network(tmp_path / "pump.bif")
