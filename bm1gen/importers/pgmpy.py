"""A model from a discrete Bayesian network: a pgmpy object, or a BIF or XMLBIF file."""

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bm1gen.data.formats import read_text
from bm1gen.errors import InputError, ToolError, add_error_context, format_list, make_unknown_name_error
from bm1gen.importers.bif import fill_default_rows, preprocess_bif
from bm1gen.importers.verification import evaluate_source, verify_model
from bm1gen.model.model import Model
from bm1gen.model.scales import Categories
from bm1gen.model.sensors import Table
from bm1gen.report import log_info

PROBE_ROW_COUNT = 12


def from_pgmpy(net: Any, target: Hashable | None = None, evidence: Sequence[Hashable] | None = None) -> Model:
    """Return the model of the posterior of `target` given `evidence`, with all other variables marginalized.

    The evidence variables must be independent given the target. By default the target is the only variable
    without parents, and the evidence is every other variable without children.
    The model is compared with pgmpy's inference on probe rows, and refused if they differ.
    """
    net = _validate_network(net)
    target = _resolve_target(net, target)
    variables = _resolve_evidence(net, target, evidence)
    _require_independent(net, target, variables)

    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # pgmpy warns of its own imports
        from pgmpy.inference import VariableElimination

    inference: Any = VariableElimination(net)
    sensors = []
    for variable in variables:
        cpd = net.get_cpds(variable)
        if cpd.variables[1:] == [target]:
            table = cpd.get_values().T
        else:
            joint = inference.query([target, variable], elimination_order="MinFill", show_progress=False)
            table = np.asarray(joint.values if joint.variables[0] == target else joint.values.T)
            table = np.where(table.any(axis=1, keepdims=True), table, 1.0)  # a state that never occurs
            table = table / table.sum(axis=1, keepdims=True)
        sensors.append(Table(str(variable), table, scale=Categories(tuple(cpd.state_names[variable]))))
    prior = inference.query([target], elimination_order="MinFill", show_progress=False).values
    model = Model(tuple(net.get_cpds(target).state_names[target]), tuple(sensors), prior, name="network")
    _verify_network(inference, model, target, variables)
    return model


def _verify_network(inference: Any, model: Model, target: Hashable, variables: list[Hashable]) -> None:
    """Compare with queries on all the evidence at once. Every other row lacks about half of its readings."""
    rng = np.random.default_rng(0)
    states = np.resize(rng.permutation(np.flatnonzero(model.prior)), PROBE_ROW_COUNT)
    rows = np.column_stack([sensor.sample(states, rng).astype(object) for sensor in model.sensors])
    rows[::2][rng.random(rows[::2].shape) < 0.5] = None

    def query_row(row: np.ndarray) -> np.ndarray:
        evidence = {variable: state for variable, state in zip(variables, row, strict=True) if state is not None}
        return inference.query([target], evidence, elimination_order="MinFill", show_progress=False).values

    expected = evaluate_source(lambda indices: np.array([*map(query_row, rows[indices])]), len(rows), len(model.prior))
    verify_model("the network", model, rows, expected)


def read_network(path: str | Path, target: str | None = None, evidence: Sequence[str] | None = None) -> Model:
    """Import a BIF or XMLBIF file as `from_pgmpy` does. pgmpy's readers parse it, and evaluate none of its text."""
    try:
        from pgmpy.readwrite import BIFReader, XMLBIFReader
    except ImportError:
        raise ToolError(f"reading {path} needs pgmpy: pip install 'bm1gen[pgmpy]'") from None
    with add_error_context(path):
        is_bif = Path(path).suffix.lower() == ".bif"
        text, default_rows = preprocess_bif(read_text(path)) if is_bif else ("", [])
        try:
            reader: Any = BIFReader(string=text) if is_bif else XMLBIFReader(path=str(path))
            reader.variable_property = {}  # free text, which pgmpy would try to split
            if any(default_rows):
                fill_default_rows(reader.variable_cpds, default_rows)
            net = reader.get_model()
        except InputError:
            raise
        except Exception as error:  # pgmpy has no error of its own for a malformed file
            kind = "BIF" if is_bif else "XMLBIF"
            raise InputError(f"pgmpy cannot read this as {kind} ({type(error).__name__}: {error})") from None
        declared = Counter(reader.variable_names if is_bif else reader.variables)
        if repeated := [name for name, count in declared.items() if count > 1]:
            raise InputError(f"{format_list(repeated)} is declared more than once")
        return msgspec.structs.replace(from_pgmpy(net, target, evidence), name=Path(path).stem)


def _validate_network(net: Any) -> Any:
    if not type(net).__module__.startswith("pgmpy") and not hasattr(net, "get_cpds"):
        raise InputError(f"expected a pgmpy DiscreteBayesianNetwork, not {type(net).__name__}")

    from pgmpy.models import DiscreteBayesianNetwork

    if not isinstance(net, DiscreteBayesianNetwork) or not all(hasattr(cpd, "values") for cpd in net.cpds):
        raise InputError(f"expected a DiscreteBayesianNetwork with tabular CPDs, not {type(net).__name__}")
    if len(net) < 2:
        raise InputError(f"a network needs a target and evidence, but this one has {len(net)} variables")
    network: Any = DiscreteBayesianNetwork()  # Subclasses such as NaiveBayes break pgmpy's own inference.
    network.add_nodes_from(list(net.nodes))
    network.add_edges_from(list(net.edges))
    network.add_cpds(*net.cpds)
    try:
        network.check_model()
    except ValueError as error:
        raise InputError(f"the network is incomplete or inconsistent: {error}") from None
    return network


def _resolve_target(net: Any, target: Hashable | None) -> Hashable:
    if target is None:
        if len(roots := net.get_roots()) > 1:
            raise InputError(f"name the target (--target), one of {format_list(net.nodes)}")
        log_info(f"the target is {roots[0]}, the only variable without parents")
        return roots[0]
    if target not in net:
        raise make_unknown_name_error("target", target, net.nodes)
    return target


def _resolve_evidence(net: Any, target: Hashable, evidence: Sequence[Hashable] | None) -> list[Hashable]:
    if evidence is None:
        leaves = [leaf for leaf in net.get_leaves() if leaf != target]
        if leaves:
            log_info(f"the evidence is {format_list(leaves)}: the variables without children")
        evidence = leaves
    variables: list[Hashable] = [evidence] if isinstance(evidence, str) else list(evidence)
    for variable in variables:
        if variable not in net:
            raise make_unknown_name_error("evidence variable", variable, net.nodes)
    if not variables or target in variables or len(set(variables)) < len(variables):
        others = format_list(node for node in net.nodes if node != target)
        raise InputError(f"name the evidence (--evidence): one or more of {others}, each once")
    return variables


def _require_independent(net: Any, target: Hashable, evidence: list[Hashable]) -> None:
    """Raise InputError unless `target` separates the `evidence` variables in their ancestors' moral graph."""
    import networkx as nx

    named = {target, *evidence}
    ancestral = nx.DiGraph(net).subgraph(named.union(*(nx.ancestors(net, node) for node in named)))
    moral = nx.moral_graph(ancestral)
    moral.remove_node(target)
    component_by_node = {node: index for index, nodes in enumerate(nx.connected_components(moral)) for node in nodes}
    groups: dict[int, list[Hashable]] = {}
    for variable in evidence:
        groups.setdefault(component_by_node[variable], []).append(variable)
    for group in groups.values():
        if len(group) > 1:
            trees = [nx.single_source_shortest_path(moral, start) for start in group]
            path = min(
                (path for tree in trees for end, path in tree.items() if len(path) > 1 and end in group), key=len
            )
            raise InputError(
                f"{path[0]} and {path[-1]} are not independent given {target}: {_format_trail(ancestral, path)}. "
                f"The hardware multiplies one likelihood a variable, so its posterior would be wrong. "
                f"This evidence would do: {format_list(group[0] for group in groups.values())}"
            )


def _format_trail(graph: Any, path: list[Hashable]) -> str:
    """Format a `path` of the moral graph with the directed edges of `graph`."""
    text = str(path[0])
    for node, next_node in zip(path, path[1:], strict=False):
        if graph.has_edge(node, next_node) or graph.has_edge(next_node, node):
            text += f" {'->' if graph.has_edge(node, next_node) else '<-'} {next_node}"
        else:
            child = next(child for child in graph.successors(node) if graph.has_edge(next_node, child))
            text += f" -> {child} <- {next_node}"
    return text
