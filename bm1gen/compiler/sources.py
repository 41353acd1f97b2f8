"""Loading a MODEL argument: a built-in name, a model file, a Bayesian network file or a design directory."""

from collections.abc import Sequence
from pathlib import Path

from bm1gen.compiler.design import Design
from bm1gen.compiler.store import read_design
from bm1gen.data.formats import reject_foreign_format
from bm1gen.errors import InputError, add_error_context, format_list
from bm1gen.model.file import BUILT_IN_MODELS, read_model
from bm1gen.model.model import Model
from bm1gen.report import warn


def load(
    source: str | Path,
    grid: int | tuple[int, int] | None = None,
    *,
    target: str | None = None,
    evidence: Sequence[str] | None = None,
) -> Model:
    """Load a built-in model by name, or the model in a file or design directory.

    `grid` sets a grid model's points per side. `target` and `evidence` select variables of a network file.
    """
    path = BUILT_IN_MODELS.get(source, Path(source)) if isinstance(source, str) else source
    if not path.exists():
        raise InputError(f"{source} is neither a file nor a built-in model ({format_list(BUILT_IN_MODELS)})")
    with add_error_context(source):
        reject_foreign_format(path)
    is_network = path.suffix.lower() in (".bif", ".xml", ".xmlbif")
    if not is_network and (target is not None or evidence is not None):
        raise InputError(f"a target and evidence go with a BIF or XMLBIF file, which {source} is not")
    if grid is not None and (is_network or is_design(source)):
        raise InputError(f"{source} has no grid that can be divided anew; give a model file with a [grid]")
    if is_design(source):
        return read_design(path).model
    if is_network:
        from bm1gen.importers.pgmpy import read_network

        return read_network(path, target, evidence)
    return read_model(path, grid)


def load_design(folder: str | Path) -> Design:
    """Load the design that `generate` or `Design.write` stored in `folder`, without recompiling it."""
    design = Design(**vars(read_design(Path(folder))))
    if (violation := design.accuracy.promise_violation) and not design.options.flip_rates:
        warn(f"{folder} does not keep the promise about ok answers: {violation}")
    return design


def is_design(source: str | Path) -> bool:
    """Return whether `source` is a stored design. A built-in name shadows a directory; use ./NAME for the latter."""
    return source not in BUILT_IN_MODELS and (Path(source).is_dir() or Path(source).suffix == ".json")
