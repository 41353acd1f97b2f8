import json
import os
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder
from support import ROOT


def test_wheel_works_outside_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert run_python("-c", "import bm1gen; print(bm1gen.__file__)").startswith(str(tmp_path))
    assert json.loads(run_python("-m", "bm1gen", "generate", "weather", "--engine", "log", "--json"))["meets_goal"]
    board_list = run_python("-m", "bm1gen", "boards")
    assert all(board.stem in board_list for board in (ROOT / "boards").glob("*.toml"))
