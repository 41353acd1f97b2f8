"""Shared test helpers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import bm1gen
from bm1gen.blocks.spec import Inputs
from bm1gen.rtl.backends import assert_equal_to_simulator

ROOT = Path(__file__).parent.parent


def requires_tool(tool):
    return pytest.mark.skipif(shutil.which(tool) is None, reason=f"{tool} is not installed")


requires_icarus, requires_verilator = requires_tool("iverilog"), requires_tool("verilator")


def assert_gateware_equal(spec, inputs, backend="amaranth", stalls=True):
    assert_equal_to_simulator(spec, inputs, backend, stalls)


def make_random_model(seed, rows=3, sensors=2, zeros=0.0, prior=True, continuous=False):
    """Return a model of Table sensors with 1 to 6 levels, in which the fraction `zeros` of the entries is 0.

    With `continuous`, every second sensor is Gaussian.
    """
    rng = np.random.default_rng(seed)
    sensor_list = []
    for index in range(sensors):
        if continuous and index % 2:
            sensor_list.append(bm1gen.Gaussian(f"s{index}", rng.normal(0, 2, rows), rng.uniform(0.5, 2, rows)))
            continue
        table = rng.random((rows, rng.integers(1, 7))) ** 2
        table[(rng.random(table.shape) < zeros) & (table < table.max(axis=1, keepdims=True))] = 0
        sensor_list.append(bm1gen.Table(f"s{index}", table / table.sum(axis=1, keepdims=True)))
    return bm1gen.Model(
        [f"h{row}" for row in range(rows)], sensor_list, prior=rng.random(rows) + 0.1 if prior else None
    )


def make_random_inputs(spec, count, seed=0):
    """Return `count` inputs that include arbitrary bit patterns, and so every code that means missing."""
    rng = np.random.default_rng(seed)
    codes = np.stack([rng.integers(0, scale.count, count) for scale in spec.scales], axis=1)
    raw_codes = rng.integers(0, 1 << np.array(spec.code_widths), codes.shape)
    codes = np.where(rng.random(codes.shape) < 0.25, raw_codes, codes).astype(np.int32)
    return Inputs(codes, (rng.random(count) < 0.1) | (np.arange(count) == 0))


def run_cli(*arguments, ok=True):
    """Run a command in this process. The result has `stdout`, `stderr` and `exit_code`."""
    from bm1gen.cli import main

    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result


def run_cli_json(*arguments):
    return json.loads(run_cli(*arguments, "--json").stdout)
