"""Amaranth infers a signal's name from bytecode, which differs between Python versions for tuple assignments."""

import ast
import re

from support import ROOT


def find_unnamed_signals(source):
    """Return the line of each signal or memory port that has no `name=` and is not the whole value of an assignment."""
    nodes = list(ast.walk(ast.parse(source)))
    assigned = {node.value for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign)}
    pattern = r"Signal\b|.*\.(read|write)_port$"
    calls = [node for node in nodes if isinstance(node, ast.Call) and re.match(pattern, ast.unparse(node.func))]
    return [call.lineno for call in calls if call not in assigned and "name" not in [k.arg for k in call.keywords]]


def test_signal_names_do_not_depend_on_python_version():
    assert find_unnamed_signals("a = Signal()\nb, c = Signal(), Signal(name='c')\nd, e = a, m.read_port()") == [2, 3]
    unnamed = {path: find_unnamed_signals(path.read_text()) for path in (ROOT / "bm1gen").rglob("*.py")}
    assert {path: lines for path, lines in unnamed.items() if lines} == {}
