"""Every mutation in sim/mutants.py still applies. Running them is a benchmark."""

import runpy

from support import ROOT


def test_every_mutation_matches_source():
    mutants = runpy.run_path(str(ROOT / "sim" / "mutants.py"))["MUTANTS"]
    stale = [
        (name, original_text)
        for name, original_text, _, tests in mutants
        if original_text not in (ROOT / "bm1gen" / name).read_text() or not (ROOT / "tests" / tests.split()[0]).exists()
    ]
    assert mutants
    assert stale == []
