"""Imported classifiers and fitted files against scikit-learn, on rows that they have not seen."""

import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bench.table import Table
from sklearn import datasets
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, OrdinalEncoder, StandardScaler

import bm1gen
from bm1gen.engines.accuracy import compute_total_variation

SPLIT_COUNT = 5
RTL_ROW_COUNT = 25

NUMERIC_ESTIMATORS = {
    "GaussianNB": GaussianNB(),
    "BernoulliNB": make_pipeline(StandardScaler(), BernoulliNB()),
    "CategoricalNB": make_pipeline(KBinsDiscretizer(encode="ordinal"), CategoricalNB(min_categories=5)),
    "MultinomialNB": MultinomialNB(),
    "ComplementNB": ComplementNB(),
}


def _iter_cases(data: Path | None) -> Iterator[tuple[dict, Any, Any, Any]]:
    """Yield the leading table cells, estimator, X and y of each case."""
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        for kind, estimator in NUMERIC_ESTIMATORS.items():
            yield {"data": name.replace("_", " "), "estimator": kind}, estimator, X, y
    if data is not None:
        X = pd.read_csv(data / "mushrooms.csv")
        y = X.pop("type")
        categories = [sorted(X[name].unique()) for name in X]
        for kind in (GaussianNB, BernoulliNB, CategoricalNB, MultinomialNB, ComplementNB):
            encoder = OrdinalEncoder if kind in (GaussianNB, CategoricalNB) else OneHotEncoder
            classifier = kind(min_categories=list(map(len, categories))) if kind is CategoricalNB else kind()
            estimator = make_pipeline(encoder(categories=categories), classifier)
            yield {"data": "mushrooms", "estimator": kind.__name__}, estimator, X, y


def _split_and_fit(estimator: Any, X: Any, y: Any, seed: int) -> tuple[Any, Any, Any]:
    """Return the fitted estimator, its training rows and the held-out rows."""
    train, held_out, labels, _ = train_test_split(X, y, test_size=0.3, random_state=seed, stratify=y)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about constant pixels
        return clone(estimator).fit(train, labels), train, held_out


def _compile_variants(fitted: Any, train: Any, **options: Any) -> dict[str, Any]:
    return {
        "without X": bm1gen.compile(bm1gen.from_sklearn(fitted), **options),
        "X to from_sklearn": bm1gen.compile(bm1gen.from_sklearn(fitted, train), **options),
        "X to compile": bm1gen.compile(fitted, train, **options),
    }


def _iter_split_means(data: Path | None, **options: Any) -> Iterator[tuple[dict, dict, dict, dict]]:
    """Yield each case's leading cells, then its label agreement, mean TV and engine counts, keyed by variant."""
    for row, estimator, X, y in _iter_cases(data):
        agreement, distance, engines = Counter(), Counter(), {}
        for seed in range(SPLIT_COUNT):
            fitted, train, held_out = _split_and_fit(estimator, X, y, seed)
            labels, posterior = fitted.predict(held_out), fitted.predict_proba(held_out)
            for variant, design in _compile_variants(fitted, train, **options).items():
                run = design.run(held_out)
                agreement[variant] += np.mean(run.labels == labels) / SPLIT_COUNT
                distance[variant] += compute_total_variation(run.proba, posterior).mean() / SPLIT_COUNT
                engines.setdefault(variant, Counter())[design.engine] += 1
        yield row, agreement, distance, engines


def measure_sklearn_agreement(data: Path | None) -> list[dict]:
    """Agreement with scikit-learn

    Five naive Bayes classifiers on iris, wine, breast cancer, digits and mushrooms, compiled for `log` with and without
    their training rows. Each result is the mean of five stratified splits that hold out 30%.
    """
    return [
        row
        | {f"mean TV, {variant}": f"{mean:.4f}" for variant, mean in distance.items()}
        | {"min label agreement": f"{min(agreement.values()):.2%}"}
        for row, agreement, distance, _ in _iter_split_means(data, engine="log")
    ]


def compare_verilog_with_simulator(data: Path | None) -> list[dict]:
    """Verilog against the simulator

    Icarus Verilog runs each distinct design of the first split on 25 held-out rows.
    """
    rows: dict[str, Counter] = {}
    for row, estimator, X, y in _iter_cases(data):
        fitted, train, held_out = _split_and_fit(estimator, X, y, 0)
        designs = [*_compile_variants(fitted, train).values(), *_compile_variants(fitted, train, engine="log").values()]
        for design in {design.fingerprint: design for design in designs}.values():
            fast, rtl = (design.run(held_out[:RTL_ROW_COUNT], backend=name).answers for name in ("fast", "icarus"))
            is_equal = all(np.array_equal(*pair) for pair in zip(fast, rtl, strict=True))
            rows.setdefault(row["data"], Counter()).update({"designs": 1, "equal": int(is_equal)})
    return [{"data": name, **counts} for name, counts in rows.items()]


def _run_command(*arguments: object) -> dict:
    command = [sys.executable, "-c", "from bm1gen.cli import main; main()", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure_fitted_files(data: Path | None) -> list[dict]:
    """Fitting public files

    `fit` and `simulate` run with default options on the unmodified mushrooms, zoo and occupancy files.
    """
    if data is None:
        return []
    rows = []
    for name, target in (("mushrooms.csv", "type"), ("zoo.csv", "last"), ("occupancy/train.txt", "Occupancy")):
        frame = pd.read_csv(data / name, header=None if target == "last" else 0, na_values="?")
        if target == "last":
            frame = frame.rename(columns=lambda index: f"column{index + 1}")
        with tempfile.TemporaryDirectory() as directory:
            model, answers = Path(directory, "model.toml"), Path(directory, "answers.csv")
            fit = _run_command("fit", data / name, "--target", target, "-o", model)
            _run_command("simulate", model, data / name, "-o", answers)
            labels, exact = pd.read_csv(answers)["best"].to_numpy(), bm1gen.load(model).predict(frame)
        rows.append(
            {
                "file": name,
                "columns used": len(fit["numeric"]) + len(fit["categorical"]),
                "left out": ", ".join(f"{column} ({reason})" for column, reason in fit["left_out"].items()),
                "cross-validated": f"{fit['accuracy']:.1%}",
                "hardware = exact model": f"{np.mean(labels == exact):.2%}",
                "hardware = true class": f"{np.mean(labels == frame[fit['target']].to_numpy()):.1%}",
            }
        )
    return rows


TABLES = [
    Table(
        "log_distance",
        measure_sklearn_agreement,
        summary="Label agreement is {min label agreement}. Mean TV is {mean TV, X to compile} with training rows,"
        " and {mean TV, without X} without.",
    ),
    Table(
        "verilog",
        compare_verilog_with_simulator,
        summary="Values, labels, statuses and cycle counts all match in {equal:sum} of {designs:sum} designs.",
    ),
    Table(
        "fitted_files",
        measure_fitted_files,
        summary="Cross-validated accuracy is {cross-validated}. The hardware's labels match the floating-point "
        "model's on {hardware = exact model} of rows.",
    ),
]
