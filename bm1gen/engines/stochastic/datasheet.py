"""Datasheet text for the stochastic machine."""

from itertools import groupby

from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.engines.stochastic.stop import BLOCK


def describe_machine(spec: StochasticSpec) -> dict[str, str]:
    rule, overhead = spec.stop, spec.overhead_cycles
    restart_unit = "round" if spec.slicing else "observation"
    entries = {
        "Values": "a count for each hypothesis; its probability is its count over the sum of the counts",
        "Cells": f"{spec.hypothesis_count} rows by {spec.columns} columns, {spec.cell}, {spec.bits}-bit values",
        "Streams in each column": ", ".join(str(table.shape[1]) for table in spec.column_tables),
        "Random words": f"{spec.generator.summary}; rewound for each {restart_unit}",
        "Counters": f"{spec.counter_width}-bit {spec.counter}; no count passes {rule.max_count:,}",
        "Read-out": f"{spec.lanes} of the counts in each cycle",
        "Length of a run": _describe_run_length(spec),
        "Latency": f"the length of the run plus {overhead} cycles, at most {spec.max_latency_cycles:,}",
        "Throughput": f"one observation at a time; after a reset, ready within {overhead + spec.counter_width} cycles",
    }
    if spec.slicing:
        entries["Values"] = (
            "the last round's counts, each scaled by its row's exponent; a probability is a fraction of their sum"
        )
        entries["Rounds"] = f"{spec.passes} passes through {spec.slice_count} slices of the sensors"
        entries["Latency"] = f"{spec.max_latency_cycles:,} cycles"
    if spec.filtering:
        x, y = (f"{axis.offsets[0]} to {axis.offsets[-1]}" for axis in spec.filtering.axes)
        entries["Motion"] = (
            f"the last step's counts are the prior, moved by {x} points along x and {y} along y. After a step that is "
            f"not resolved, or several that surprise it, it restarts, and the next "
            f"{spec.filtering.flag_hold_steps} are unresolved too"
        )
    return entries


def describe_error_bound(spec: StochasticSpec) -> str:
    rounding = f"Rounding moves a row's firing probability by at most {spec.generator.columns / (1 << spec.bits):.2g}"
    rate_clause = f"fires in less than {spec.stop.min_resolved_rate:.2g} of"
    unresolved_clause = f"a run that {rate_clause} its cycles ends unresolved"
    if spec.slicing:
        unresolved_clause = f"an answer is unresolved if a row that contends {rate_clause} a round's cycles"
    return (
        f"{rounding}, and {unresolved_clause}. The errors of sampling and of shared streams are measured, not bounded"
    )


def _describe_run_length(spec: StochasticSpec) -> str:
    rule = spec.stop
    if spec.slicing:
        return (
            f"{spec.rounds} rounds of {rule.max_cycles:,} cycles. An answer is unresolved if a row whose exponent "
            f"is within {spec.contending_octaves} of the best one's had a count below {rule.min_count} in any round"
        )
    if not rule.thresholds:
        return f"{rule.max_cycles:,} cycles. An answer whose top count is below {rule.min_count} is unresolved"
    octaves = groupby(range(len(rule.thresholds)), rule.thresholds.__getitem__)
    steps = ", ".join(f"{threshold} up to cycle {BLOCK << list(group)[-1]:,}" for threshold, group in octaves)
    return (
        f"a multiple of {BLOCK} cycles, at most {rule.max_cycles:,}. A run ends once the cycles in which any row fired "
        f"reach {steps}"
    )
