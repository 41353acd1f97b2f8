"""Rendering of a design's datasheet."""

import re

from bm1gen.blocks.interface import CLOCK_PORTS
from bm1gen.compiler.store import DesignData
from bm1gen.engines.registry import get_engine
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import assess_fit
from bm1gen.fpga.estimate import estimate as estimate_on_board
from bm1gen.rtl.legend import BEAT_RULES, describe_hypothesis_order, describe_input_codes
from bm1gen.rtl.render import render


def render_datasheet(design: DesignData, name: str, estimate: dict[str, int], board: Board | None = None) -> str:
    model, spec = design.model, design.spec
    inputs = [
        (_escape_markdown(sensor), bits, missing_code, _escape_markdown(rule))
        for sensor, bits, missing_code, rule in describe_input_codes(model, spec)
    ]
    return render(
        "datasheet.md.jinja",
        name=name,
        engine=design.engine,
        spec=spec,
        hypotheses=f"{model.hypothesis_count} hypotheses",
        ports=[*CLOCK_PORTS, *spec.interface.ports],
        inputs=inputs,
        beat_rules=BEAT_RULES,
        order=_escape_markdown(describe_hypothesis_order(model)) + ".",
        accuracy=f"Total variation (TV) from the exact posterior, {design.verdict}.",
        estimate=[f"{count:,}" for count in estimate.values()],
        board=board,
        board_estimate=estimate_on_board(spec, board) if board else None,
        fit_message=_escape_markdown(assess_fit(spec, board)[1]) if board else None,
        bound=get_engine(design.engine).describe_error_bound(model, spec.bare),
        sets=[design.accuracy, *design.accuracy.hard_sets] if design.accuracy.hard_sets else [],
        recall_is_estimated=bool(design.accuracy.recall),
        clip_hold=design.clip_hold,
        recalls=[(_escape_markdown(recall.label), recall) for recall in design.accuracy.recalls],
    )


def _escape_markdown(text: str) -> str:
    """Escape user-supplied `text`, so that it cannot start markup or end a table cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
