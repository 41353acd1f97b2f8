"""The `compile` entry point."""

from pathlib import Path
from typing import Any

from bm1gen.compiler.design import Design
from bm1gen.compiler.like import compile_like
from bm1gen.compiler.search import Candidate, Search
from bm1gen.compiler.sources import load, load_design
from bm1gen.engines.options import Options, format_flags
from bm1gen.engines.registry import get_engine
from bm1gen.errors import InputError
from bm1gen.fpga.board import Board, load_board
from bm1gen.fpga.estimate import DoesNotFit, Verdict, check_fit, suggest_boards
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import log_info, warn


def compile(
    model: object,
    X: ReadingsLike | None = None,
    *,
    board: str | Path | None = None,
    like: Design | str | Path | None = None,
    **options: Any,
) -> Design:
    """Compile a model, a name or path that `load` accepts, or a fitted scikit-learn or hmmlearn estimator.

    Accuracy is validated on the readings `X`, or on samples from the model if it is None, and on the hard sets.
    Without `engine`, the result is the smallest design that meets the accuracy goal and fits any `board`. `options` are
    those of the command line. With `like`, a design or its directory, the options, ports, input codes and answer format
    are that design's. A design that may not fit `board` gives a warning, and one that does not fit raises LimitError.
    """
    user_options, target = Options.from_keywords(**options), None if board is None else load_board(board)
    if like is not None:
        return _compile_like(_to_model(model, X), X, like, target, options)
    search = Search(_to_model(model, X, bool(user_options.reloadable)), X, user_options)
    best, rejection_reasons = search.find_best(target)
    if best.overflow_reason:
        raise DoesNotFit(f"{best.overflow_reason}; {_suggest_fixes(search, best)}")
    design = best.design
    log = log_info if design.meets_goal or user_options.flip_rates else warn  # requested faults need no warning
    log(f"engine {design.engine}{''.join(f' ({reason})' for reason in rejection_reasons)}; {design.verdict}")
    if not design.meets_goal and not best.accuracy_violation:
        log_info(
            "it meets the goal without input_levels, so those are too coarse or too narrow for these readings, or "
            "straddle bin edges or constants; if they are right, fit the model on readings that the converter gave"
        )
    if best.capacity_violation:
        warn(best.capacity_violation)
    if hint := get_engine(design.engine).get_hint(best.bare, search.suite, user_options):
        log_info(hint)
    return design


def _compile_like(model: Model, X: ReadingsLike | None, like: object, board: Board | None, options: dict) -> Design:
    if not isinstance(like, Design | str | Path):
        raise InputError(f"like must be a design or its directory, not a {type(like).__name__}")
    old = like if isinstance(like, Design) else load_design(like)
    design = compile_like(model, X, old, options)
    if board is not None:
        verdict, message = check_fit(design.spec, board)
        if verdict is Verdict.MAY_NOT_FIT:
            warn(message)
    inherited = "hardware" if design.spec.reloadable else "ports and input codes"
    log = log_info if design.meets_goal else warn
    log(f"engine {design.engine}, with the {inherited} of {old.name}; {design.verdict}")
    return design


def _suggest_fixes(search: Search, candidate: Candidate) -> str:
    """Return advice for a `candidate` that does not fit. An option is suggested only if it was verified to help."""
    assert candidate.board is not None
    change = next(search.suggest_options(candidate), None)
    if change is None:
        advice = "a smaller --grid would help" if search.suite.model.grid else "fewer sensors would help"
    elif added := format_flags({name: value for name, value in change.items() if value is not None}):
        advice = f"it fits {candidate.board.name} with {' '.join(added)}"
    else:
        removed = format_flags({name: True for name in change if name in search.user_options.engine_specific})
        advice = f"it fits {candidate.board.name} without {' '.join(removed)}"
    return f"{suggest_boards(candidate.spec, candidate.board)}; {advice}"


def _to_model(source: object, X: ReadingsLike | None, every_feature: bool = False) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, str | Path):
        return load(source)
    if any(kind.__module__.startswith("hmmlearn") for kind in type(source).__mro__):
        from bm1gen.importers.hmmlearn import from_hmmlearn

        return from_hmmlearn(source, X)
    if not hasattr(source, "fit"):
        raise InputError(f"cannot compile a {type(source).__name__}; give a Model, a path or a fitted estimator")
    from bm1gen.importers.sklearn import from_sklearn

    return from_sklearn(source, X, every_feature=every_feature)
