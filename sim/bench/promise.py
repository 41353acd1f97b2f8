"""The error rate of `ok` answers on random models, against independent oracles."""

import sys
from pathlib import Path

import numpy as np
from bench.table import Table
from tqdm import tqdm

import bm1gen

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import oracle
import temporal_oracle

_SEEDS = range(2000, 2500)
_TEMPORAL_SEEDS = range(3000, 3300)


def measure_random_models(data: Path | None) -> list[dict]:
    """Random models

    Seeded models that were not used for tuning, with priors and transitions down to 10⁻⁶. tests/oracle.py, which shares
    no code with bm1gen, generates ordinary and adverse inputs and their exact posteriors. A wrong answer is `ok` with a
    TV above 0.5. Where `bm1` misses the goal, it flags too many answers and warns at compile time.
    """
    rows = []
    for engine in None, "bm1":
        for offset, kind in enumerate(oracle.KINDS[: 4 if engine else 5]):
            verdicts = [
                oracle.evaluate_random_case(seed, engine=engine) for seed in _SEEDS[offset :: len(oracle.KINDS)]
            ]
            passing_verdicts = [verdict for verdict in verdicts if verdict.meets_goal]
            enumerated_errors = [
                verdict.wrong["enumerated"][0] for verdict in verdicts if "enumerated" in verdict.wrong
            ]
            rows.append(
                {
                    "engine": f"`{engine}`" if engine else "default",
                    "models": f"{len(verdicts)} {kind}",
                    "meet the goal": len(passing_verdicts),
                    "`ok` answers": sum(verdict.ok for verdict in verdicts),
                    "wrong": sum(wrong for verdict in verdicts for wrong, _ in verdict.wrong.values()),
                    "worst model, wrong in 1,000": round(1000 * max(verdict.wrong_fraction for verdict in verdicts), 2),
                    "wrong on enumerated inputs": sum(enumerated_errors) if enumerated_errors else None,
                    "max recall loss, points": None
                    if kind == "grids"
                    else round(100 * max(verdict.recall_loss for verdict in passing_verdicts), 2),
                    "min label agreement": f"{min(verdict.agreement for verdict in verdicts):.2%}"
                    if kind == "filters"
                    else None,
                }
            )
    return rows


def measure_random_temporal_models(data: Path | None) -> list[dict]:
    """Random temporal models

    225 chains of 2 to 30 states with exit probabilities from 10⁻⁶ to 0.3, and 75 grids with odometry, checked against
    the independent tests/temporal_oracle.py. Each input set has up to 10⁶ steps divided by the state count. A model
    with over 1 in 1,000 wrong is rerun on ten times as many steps, and the counts are pooled. Dropouts last up to ten
    mixing times. Results that list the input "stuck near a narrow state" include chains in which one state's σ is 100
    to 10,000 times smaller than the others'.
    """
    results, refused_count = [], 0
    for seed in tqdm(_TEMPORAL_SEEDS, disable=None):
        case = temporal_oracle.draw_case(seed)
        try:
            design = bm1gen.compile(case.build_model())
        except bm1gen.Bm1genError as error:
            print(f"seed {seed}: {error}", file=sys.stderr)
            refused_count += 1
            continue
        results.append(_evaluate_temporal_design(design, case, seed))
    rows = [{"input": "refused by the compiler", "models": refused_count}]
    for name in dict.fromkeys(name for result in results for name in result):
        tallies = [result[name] for result in results if name in result]
        wrong, ok, total = np.sum(tallies, axis=0).tolist()
        rows.append(
            {
                "input": name,
                "models": len(tallies),
                "`ok` answers": ok,
                "wrong": wrong,
                "worst model, wrong in 1,000": round(1000 * max(tally.wrong_fraction for tally in tallies), 2),
                "models over 1 in 1,000": sum(tally.wrong_fraction > 1e-3 for tally in tallies),
                "flagged": f"{1 - ok / total:.2%}",
                "models over 5% flagged": sum(tally.flagged_fraction > 0.05 for tally in tallies),
            }
        )
    return [*rows[1:], rows[0]]


def _evaluate_temporal_design(design: bm1gen.Design, case: object, seed: int) -> dict[str, temporal_oracle.Tally]:
    state_count = design.model.hypothesis_count
    log_sums_per_step = state_count * (100 if design.model.grid else state_count)
    step_budget = min(100_000, 10**6 // state_count)
    tallies = temporal_oracle.evaluate_design(design, case, step_budget, 10**9 // log_sums_per_step)
    if any(tally.wrong_fraction > 1e-3 for tally in tallies.values()):
        rerun = temporal_oracle.evaluate_design(design, case, 10 * step_budget, 200, seed=1)
        tallies = {name: temporal_oracle.Tally(*np.add(tally, rerun[name]).tolist()) for name, tally in tallies.items()}
        print(f"seed {seed}:", {name: tally for name, tally in tallies.items() if tally.wrong}, file=sys.stderr)
    return tallies


TABLES = [
    Table(
        "random_models",
        measure_random_models,
        hidden_columns=["wrong on enumerated inputs", "max recall loss, points", "min label agreement"],
    ),
    Table(
        "random_models_in_time",
        measure_random_temporal_models,
        hidden_columns=["models over 1 in 1,000", "models over 5% flagged"],
    ),
]
