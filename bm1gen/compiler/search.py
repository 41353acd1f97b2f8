"""The search over the engines' designs, shared by `compile`, `boards`, `infer` and `explore`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from bm1gen.blocks.spec import Spec
from bm1gen.compiler.design import Design
from bm1gen.compiler.validation import build_validation_suite
from bm1gen.compiler.wrapping import Wrapping, find_count_inputs, get_converter_levels
from bm1gen.engines.accuracy import Accuracy
from bm1gen.engines.options import Options
from bm1gen.engines.registry import ENGINES, get_engine, list_default_engines
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError, LimitError, add_error_context, format_list
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import DoesNotFit, estimate_size, find_capacity_violation
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.rtl.names import make_module_name


@dataclass(eq=False)
class Candidate:
    """One spec, for `board` or for no particular FPGA. Its metrics are computed lazily."""

    suite: ValidationSuite
    options: Options
    bare: Spec  # the accuracy goal applies to this alone, since no spec can undo an ADC's quantization
    board: Board | None
    wrapping: Wrapping

    @cached_property
    def _converted(self) -> Spec:
        return self.wrapping.add_converters(self.bare, self.board)

    @cached_property
    def spec(self) -> Spec:
        return self.wrapping.add_summary(self._converted)

    @property
    def accuracy(self) -> Accuracy:
        return self.suite.measure(self.bare)

    @property
    def accuracy_violation(self) -> str | None:
        return self.accuracy.accuracy_violation(self.options.accuracy)

    @cached_property
    def design(self) -> Design:
        model = self.suite.model
        sizes = model.grid.shape if model.grid else ()
        name = make_module_name(model.name + "x".join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1])))
        accuracy = self.wrapping.measure(self._converted)
        return Design(name, model, self.spec, self.options, accuracy, self.suite.get_clip_hold(self.bare))

    @cached_property
    def size(self) -> float:
        return estimate_size(self.spec.estimate_resources(), self.board)

    @cached_property
    def capacity_violation(self) -> str | None:
        """The reason that the design may not fit the board, or None."""
        return None if self.board is None else find_capacity_violation(self.spec, self.board)

    @cached_property
    def overflow_reason(self) -> str | None:
        """The reason that the design certainly does not fit the board, or None."""
        if self.board is None or self.capacity_violation is None:
            return None
        return find_capacity_violation(self.spec, self.board, tight=True)

    @property
    def rejection_reason(self) -> str | None:
        return self.capacity_violation or self.accuracy_violation

    @property
    def rank(self) -> tuple[bool, bool, bool, bool, float]:
        """A sort key, with the best design first. A design that cannot fit is not simulated."""
        if self.overflow_reason:
            return True, False, False, True, self.size
        misses_goal, may_not_fit = self.accuracy_violation is not None, self.capacity_violation is not None
        return False, not self.accuracy.keeps_promise, misses_goal, may_not_fit, self.size


class Search:
    """Generates and ranks the designs for `model` that are consistent with `user_options`."""

    def __init__(self, model: Model, X: ReadingsLike | None, user_options: Options) -> None:
        self.user_options, self.engines = user_options, _select_engines(model, user_options)
        levels = get_converter_levels(model, user_options)
        self.suite = build_validation_suite(
            model,
            X,
            user_options.seed,
            slowdown=max(get_engine(name).estimate_slowdown(user_options) for name in self.engines),
            known_integer_inputs=find_count_inputs(model, levels),
            long_run_slowdown=max(get_engine(name).long_run_slowdown for name in self.engines),
            headroom=bool(user_options.reloadable),
        )
        self._wrapping = Wrapping(self.suite, X, user_options, levels)
        self._tuned: dict[Options, Spec] = {}

    def find_best(self, board: Board | None = None) -> tuple[Candidate, list[str]]:
        """Return the smallest design that fits and meets the goal, and the reason that each other engine was rejected.

        The engine that the model names is preferred, if it fits and meets the goal.
        """
        candidates, rejections = [], {}
        for name in self.engines:
            options = replace(self.user_options, engine=name)
            is_last_resort = name == self.engines[-1] and not candidates
            try:
                if not is_last_resort and (reason := self.get_infeasibility_reason(options)):
                    raise LimitError(reason)
                candidates.append(self.build_candidate(options, board))
            except LimitError as error:
                if is_last_resort:
                    raise
                rejections[name] = str(error)
                continue
            if reason := candidates[-1].rejection_reason:
                rejections[name] = reason
            elif name == self.suite.model.engine:
                break
        best = candidates[0] if len(candidates) == 1 else min(candidates, key=attrgetter("rank"))
        if not (best.overflow_reason or self.user_options.limits_precision or best.accuracy.keeps_promise):
            raise _build_promise_error(best)
        return best, [f"not {name}: {reason}" for name, reason in rejections.items() if name != best.options.engine]

    def build_candidate(self, options: Options, board: Board | None = None) -> Candidate:
        """Return the first variant for `options` that fits and meets the goal, or else the one of best rank."""
        engine, variants = get_engine(options.engine), []
        if options not in self._tuned:
            self._tuned[options] = engine.tune(self.suite, options)
        for spec in engine.generate_variants(self._tuned[options], self.suite, options, board):
            if options.reloadable:
                spec = engine.make_reloadable(spec, self.suite, options, board)
            variants.append(Candidate(self.suite, options, spec, board, self._wrapping))
            if variants[-1].rejection_reason is None:
                return variants[-1]
        return min(variants, key=attrgetter("rank"))

    def get_infeasibility_reason(self, options: Options) -> str | None:
        """Return why `options.engine` cannot meet the goal, if that is known without tuning."""
        try:
            return get_engine(options.engine).get_infeasibility_reason(self.suite, options)
        except LimitError as error:
            return str(error)

    def suggest_options(self, candidate: Candidate) -> Iterator[dict[str, object]]:
        """Yield option changes that are verified to make the model fit the board and meet the goal."""
        options = candidate.options
        other_engines = [name for name in list_default_engines(self.suite.model) if name != options.engine]
        base_options = Options(accuracy=options.accuracy, seed=options.seed, reloadable=options.reloadable)
        changes: list[tuple[Options, dict[str, object]]] = [(base_options, {"engine": name}) for name in other_engines]
        changes += [(options, change) for change in get_engine(options.engine).list_cost_optimizations(candidate.bare)]
        for base, change in changes:
            with suppress(InputError):
                changed = replace(base, **change)
                if changed != options and self.build_candidate(changed, candidate.board).rejection_reason is None:
                    yield change


def _build_promise_error(candidate: Candidate) -> LimitError:
    scope, advice = "no precision within the limits", "give --check-on with real readings, or rescale them"
    if candidate.board is not None:
        scope, advice = f"no design that fits {candidate.board.name}", "use a larger board or a smaller model"
    error_type = LimitError if candidate.board is None else DoesNotFit
    return error_type(
        f"{scope} keeps the promise about ok answers: {candidate.accuracy.promise_violation}; {advice}, "
        f"or pass --engine {candidate.options.engine} to take the nearest design with a warning"
    )


def find_supported_engines(model: Model, options: Options) -> list[str]:
    """Return `options.engine`, or if it is None, every engine that supports `model` and `options`."""
    names = [options.engine] if options.engine else list(ENGINES)
    reasons = {name: get_engine(name).get_unsupported_reason(model) for name in names}
    if all(reasons.values()):
        messages = [f"engine {name} {reason}" for name, reason in reasons.items()]
        if options.engine and (defaults := list_default_engines(model)):
            messages.append(f"use engine {format_list(defaults)}")
        raise InputError("; ".join(messages))
    invalid = {name: options.engine_specific - get_engine(name).options for name in names if not reasons[name]}
    if all(invalid.values()):
        invalid = {name: option_names - get_engine(name).fallback_options for name, option_names in invalid.items()}
    if all(invalid.values()):
        raise InputError(
            "; ".join(f"engine {name} takes no option {format_list(sorted(invalid[name]))}" for name in invalid)
        )
    return [name for name in invalid if not invalid[name]]


def _select_engines(model: Model, options: Options) -> list[str]:
    """Return the suitable ones of `model.engine` and the default engines, or else the first supported engine."""
    if options.engine is None:
        with add_error_context("the model's engine"):
            engines = {name: get_engine(name) for name in [model.engine, *list_default_engines(model)] if name}
        supported = [name for name, engine in engines.items() if not engine.get_unsupported_reason(model)]
        if names := [name for name in supported if options.engine_specific <= engines[name].options]:
            return names
    return find_supported_engines(model, options)[:1]
