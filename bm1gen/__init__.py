"""Compile Bayesian models into FPGA hardware."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command line starts without NumPy, Numba or Amaranth.
_MODULE_BY_NAME = {
    "Bins": "model.scales",
    "Bm1genError": "errors",
    "Bm1genWarning": "errors",
    "Categories": "model.scales",
    "Count": "model.sensors",
    "Design": "compiler.design",
    "Gaussian": "model.sensors",
    "Grid": "model.grid",
    "Levels": "model.scales",
    "Linear": "model.sensors",
    "Model": "model.model",
    "Motion": "model.motion",
    "Preparation": "model.preparation",
    "Run": "blocks.predictor",
    "Table": "model.sensors",
    "Text": "model.text",
    "compile": "compiler.compile",
    "connect": "compiler.connection",
    "from_hmmlearn": "importers.hmmlearn",
    "from_pgmpy": "importers.pgmpy",
    "from_sklearn": "importers.sklearn",
    "load": "compiler.sources",
    "load_design": "compiler.sources",
    "save": "model.file",
}
__all__ = list(_MODULE_BY_NAME)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'bm1gen' has no attribute {name!r}")
    return getattr(import_module(f"bm1gen.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULE_BY_NAME)
