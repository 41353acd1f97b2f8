"""A command imports the slow libraries only where it needs them."""

import os
import subprocess
import sys

from support import ROOT

# Numba imports the top-level scipy package to check its version, so the slow submodules are listed.
SIMULATE_SCRIPT = """
import sys
from bm1gen.cli import main
model = ["weather"]
for arguments in (["generate", *model, "-o", "w"], ["simulate", *model, "-o", "a.csv"], ["simulate", "w"]):
    main(arguments, standalone_mode=False)
print("imported:", *sorted({"pandas", "sklearn", "scipy.special", "scipy.stats", "openpyxl"} & set(sys.modules)))
"""


def test_simulate_without_data_file_imports_no_table_library(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    stdout = subprocess.check_output([sys.executable, "-c", SIMULATE_SCRIPT], cwd=tmp_path, env=environment, text=True)
    assert stdout.splitlines()[-1] == "imported:"


STORED_DESIGNS_SCRIPT = """
import json, sys, warnings, bm1gen, numpy as np
from bm1gen import jit
warnings.simplefilter("ignore")
for name, expected in json.load(open("answers.json")).items():
    jit._iteration_count = -10**7
    design = bm1gen.load_design(name)
    assert np.column_stack(design.run(expected["X"]).answers).tolist() == expected["answers"], name
    exact = design.model.predict_proba(expected["X"])[:, 0]
    np.testing.assert_allclose(exact, np.array(expected["exact"], dtype=float))
print("numba" in sys.modules)
"""


def test_small_runs_match_released_answers_without_numba():
    fixtures, environment = ROOT / "tests" / "fixtures" / "format1", os.environ | {"PYTHONPATH": str(ROOT)}
    assert (
        subprocess.check_output([sys.executable, "-c", STORED_DESIGNS_SCRIPT], cwd=fixtures, env=environment, text=True)
        == "False\n"
    )
