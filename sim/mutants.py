"""Plant faults one at a time in a copy of the project, and check that the tests catch each."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

ROOT = Path(__file__).parent.parent
MACHINE = "engines/stochastic/test_machine.py"
MIXED_TABLES = "reload/test_loader.py -k mixed_tables"
PROMISE = "compiler/test_promise.py"

# The file under bm1gen/, the original text, the mutated text, and the tests that must fail.
MUTANTS = [
    # Gateware
    ("engines/stochastic/cells.py", "random >= values", "random > values", f"{MACHINE} -k gateware"),
    ("engines/stochastic/cells.py", "word[0] & ~word.all()", "word[0]", f"{MACHINE} -k gateware"),
    (
        "engines/stochastic/matrix.py",
        "codes[column] >= len(table))",
        "codes[column] == len(table))",
        f"{MACHINE} -k exclude_no_row",
    ),
    ("engines/stochastic/readout.py", "m.If(count > max_count)", "m.If(count >= max_count)", f"{MACHINE} -k gateware"),
    ("engines/stochastic/readout.py", "stepping & ~(capturing & full)", "stepping", f"{MACHINE} -k slow_consumer"),
    (
        "engines/stochastic/stop_controller.py",
        "evidence >= threshold",
        "evidence > threshold",
        f"{MACHINE} -k gateware",
    ),
    ("engines/stochastic/count_codes.py", "return width - 1", "return width - 2", f"{MACHINE} -k gateware"),
    ("engines/stochastic/gateware.py", "discard = Signal(init=1)", "discard = Signal()", f"{MACHINE} -k reset"),
    ("blocks/generators/mt19937.py", "0x9908B0DF", "0x9908B0DE", "blocks/test_generators.py"),
    ("blocks/generators/xsadd.py", "mixed >> 18", "mixed >> 17", "blocks/test_generators.py"),
    ("blocks/reload/gateware.py", "check_crc & remainder.all()", "check_crc", MIXED_TABLES),
    ("blocks/reload/gateware.py", "check_crc.eq(end & written)", "check_crc.eq(end)", MIXED_TABLES),
    (
        "blocks/reload/gateware.py",
        "invalidate.eq(stale | ~self.tables_valid)",
        "invalidate.eq(~self.tables_valid)",
        MIXED_TABLES,
    ),
    ("blocks/reload/gateware.py", "Signal(init=1, reset_less=True)", "Signal(init=1)", MIXED_TABLES),
    ("blocks/reload/gateware.py", "ResetInserter(core_reset)", "ResetInserter(core_reset & 0)", MIXED_TABLES),
    ("blocks/reload/gateware.py", "self.tables_valid & ~mid_observation", "self.tables_valid", MIXED_TABLES),
    ("engines/tracker/grid_gateware.py", "JUMP) if spec.reloadable", "JUMP) if False", "reload -k netlists_differ"),
    # Simulator
    ("engines/stochastic/simulator.py", "(BLOCK - LAG)", "(BLOCK - LAG + 1)", f"{MACHINE} -k bound"),
    ("engines/stochastic/simulator.py", "excluded.all(axis=1)", "excluded.any(axis=1)", f"{MACHINE} -k reference"),
    ("engines/stochastic/simulator.py", "start // BLOCK, self._blocks", "0, self._blocks", f"{MACHINE} -k chunk"),
    ("engines/stochastic/stop.py", "- 1 + LAG + BLOCK", "- 1 + BLOCK", f"{MACHINE} -k bound"),
    ("blocks/predictor.py", "status, self.clipped)]", "status, False)]", "rtl/test_backends.py -k amaranth"),
    (
        "blocks/dither/spec.py",
        "(codes + dither >> self",
        "(codes >> self",
        "compiler/test_accumulation.py -k narrow_state",
    ),
    ("model/sensors.py", "z -= self.period * np.rint(z / self.period)", "pass", "model/test_inference.py"),
    # Compiler and output
    (
        "engines/stochastic/tables.py",
        "if np.ptp(model.prior):",
        "if False:",
        "engines/stochastic/test_accuracy.py -k any_model",
    ),
    (
        "engines/stochastic/tables.py",
        "table.max(axis=1, keepdims=True)",
        "table.max()",
        "engines/stochastic/test_accuracy.py -k 151",
    ),
    (
        "engines/stochastic/tuning.py",
        "MARGIN = 0.9",
        "MARGIN = 1.3",
        "engines/stochastic/test_accuracy.py -k default",
    ),
    (
        "compiler/search.py",
        "None if self.board is None else find_capacity_violation(self.spec, self.board)",
        "None",
        "compiler/test_search.py -k board",
    ),
    ("compiler/validation.py", "order[-size:]", "order[:size]", "compiler/test_search.py -k share"),
    (
        "compiler/store.py",
        'document.pop("checksum", None) != _compute_checksum(document)',
        "False",
        "compiler/test_store.py -k damaged",
    ),
    (
        "rtl/templates/testbench.v.jinja",
        "checksum !== 64'd",
        "0 && checksum !== 64'd",
        "rtl/test_generated.py -k flipped",
    ),
    ("files.py", "if conflicts:", "if False:", "compiler/test_store.py -k foreign"),
    ("files.py", "Path(os.path.realpath(path))", "path.absolute()", "cli/test_no_lost_files.py"),
    ("rtl/tidy.py", "counts[match[2]] == 3", "counts[match[2]] >= 3", "rtl/test_text.py"),
    ("rtl/netlist.py", "attrs) not in registers", "attrs) in registers", "rtl/test_generated.py -k plain_name"),
    ("rtl/netlist.py", "if depth == 1 << address_width:", "if True:", "rtl/test_review.py -k range"),
    ("rtl/simplify.py", "min(pair) == identity", "min(pair) != identity", "rtl/test_simplify.py"),
    ("transaction.py", "if _create_current_symlink(staging):", "if False:", "compiler/test_interrupted_write.py"),
    # The other engines
    (
        "engines/log/simulator.py",
        "self.counts + 1) - (self.counts + 1)",
        "self.counts + 1) - self.counts - 2",
        "engines/log/test_lower.py -k sums_of_terms",
    ),
    ("engines/filter/simulator.py", "lost >> 1 | (lost & 1) << 1", "lost", f"{PROMISE} -k forced_change"),
    (
        "engines/filter/word_range.py",
        "ONLY_ONE * (beta == 0 and alpha < 1)",
        "0",
        f"{PROMISE} -k evidence_that_it_lost",
    ),
    (
        "engines/tracker/flags.py",
        "errors |= min_cost & 1 > 0",
        "pass",
        "engines/tracker/test_engine.py -k saturation",
    ),
    (
        "engines/stochastic/sliced_simulator.py",
        "low_count |= counts",
        "low_count &= counts",
        "engines/stochastic/test_beyond.py -k no_count",
    ),
    (
        "engines/stochastic/belief.py",
        "row - offset * stride",
        "row",
        "engines/stochastic/test_regeneration.py -k filter_gateware",
    ),
    (
        "engines/stochastic/sharing.py",
        "table if zero_mask is None else",
        "table if True else",
        "engines/stochastic/test_sharing.py -k zero_probability",
    ),
    ("evidence/fold/gateware.py", "flagged | sum_valid &", "sum_valid &", "engines/log/test_folded.py"),
    ("evidence/linear.py", "select(self.inversion_mask, 0)", "select(0, 0)", "importers/test_wide.py"),
    ("evidence/square.py", "root << 1 | 1", "root << 1", "evidence/test_terms.py"),
    ("evidence/fold/spec.py", "read[0].table_id == TableId.TERM", "False", "compiler/test_released.py -k folded_mixed"),
    ("datapath/graph.py", "node.delay(stage - node.stage)", "node", "datapath/test_graph.py"),
    ("datapath/graph.py", "self.low - other.high,", "self.low - other.low,", "datapath/test_graph.py"),
    ("evidence/term.py", "rows[beats.sensors] >= 0", "rows[beats.sensors] > 0", "evidence/test_new_term.py"),
    # Models and their sources
    ("importers/fitting.py", " & ~self.restart[1:]", "", "importers/test_tracking_fits.py -k between_groups"),
    ("model/scales.py", "dtype == np.float32", "False", "importers/test_edges.py"),
    ("model/scales.py", "(codes < self.exact) & ", "(codes < 0) & ", f"{PROMISE} -k integer_count_core"),
    (
        "model/input_scales.py",
        "return make_count_bins(required_step, high, max_bin_count)",
        "pass",
        f"{PROMISE} -k outlier_count",
    ),
    (
        "importers/hmmlearn.py",
        "np.sqrt(np.broadcast_to(",
        "np.abs(np.broadcast_to(",
        "importers/test_hmmlearn.py -k random",
    ),
    (
        "data/table.py",
        "if text in by_text or not text:",
        "if cells.is_missing(text):\n            return None\n        if text in by_text:",
        "data/test_table.py -k never_missing",
    ),
    (
        "analysis/explore.py",
        "self.size * self.time",
        "self.luts * self.time",
        "analysis/test_explore.py -k the_front_and",
    ),
    # Boards
    ("link/responder.py", "started & (self._expected == self._position)", "started", "link/test_beats.py"),
    (
        "link/host.py",
        "if self.spec.keeps_state and not self.spec.answered_by_status:",
        "if False:",
        "link/test_stateful.py",
    ),
    ("fpga/probes.py", "if len(matches) > 1:", "if len(matches) > 2:", "fpga/test_probes.py"),
    ("fpga/flash.py", "re.IGNORECASE | re.MULTILINE", "re.MULTILINE", "cli/test_board_commands.py -k give_advice"),
    ("fpga/families.py", "multiplier_bits=16", "multiplier_bits=18", "fpga -k depends_on_operand_widths"),
    ("fpga/floorplan.py", "key=compute_wire_density)", "key=len)", "fpga/test_floorplan.py -k distinct_tiles"),
    # Buses and the C header
    (
        "buses/templates/c/encoder.h.jinja",
        "if (restart) *state = 0;",
        "(void)restart;",
        "buses -k flag_is_held",
    ),
    (
        "buses/wishbone.py",
        "(accessing | acknowledging) & ~pending",
        "accessing & ~pending",
        "buses/test_cocotb.py -k wishbone",
    ),
    ("buses/spi.py", "(count == FRAME_BITS) & ~too_long", "count == FRAME_BITS", "buses/test_cocotb.py -k spi"),
    ("buses/spi.py", "Mux(sck, held_miso, word[-1])", "word[-1]", "buses/test_output_files.py -k spi-filter"),
    ("buses/spi.py", '"selected", reset_less=False', '"selected"', "buses/test_power_up.py -k spi"),
    ("buses/templates/c/driver.h.jinja", "if (device->has_crc &&", "if (0 &&", "buses/test_spi.py -k flipped"),
    ("buses/templates/c/upload.h.jinja", "if (!has_keys)", "if (!has_keys && !size)", "buses/test_tables_file.py"),
    ("buses/wishbone.py", "stall_o.eq(accessing)", "stall_o.eq(0)", "buses/test_cocotb.py -k pipelined"),
    ("buses/axi_lite.py", " & pins.wvalid &", " &", "buses/test_cocotb.py -k lite"),
    ("buses/axi_stream.py", "results.ready.eq(empty)", "results.ready.eq(1)", "buses/test_cocotb.py -k stream"),
    ("buses/templates/c/encoder.h.jinja", "step / 2 - negative", "step / 2", "buses/test_encoder.py"),
    ("buses/templates/c/encoder.h.jinja", "missing_flag[is_float]", "missing_flag[0]", "buses/test_encoder.py"),
    (
        "buses/templates/c/driver.h.jinja",
        "!= device->sent %",
        "> 1000 + device->sent %",
        "buses/test_driver.py -k lost",
    ),
]


def run_pytest(tests: str, project: str) -> int:
    command = [sys.executable, "-B", "-m", "pytest", "-x", "--hypothesis-profile=unshrunk", *f"tests/{tests}".split()]
    return subprocess.run(
        command, cwd=project, env=os.environ | {"PYTHONPATH": project}, capture_output=True
    ).returncode


@click.command(help=__doc__)
@click.argument("numbers", type=click.IntRange(0, len(MUTANTS) - 1), nargs=-1)
def main(numbers: tuple[int, ...]) -> None:
    survivors, passing = 0, set()
    with tempfile.TemporaryDirectory() as scratch:
        for directory in ("bm1gen", "boards", "tests"):
            shutil.copytree(ROOT / directory, Path(scratch, directory), ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "pyproject.toml", scratch)
        for number in numbers or range(len(MUTANTS)):
            name, original_text, mutated_text, tests = MUTANTS[number]
            path = Path(scratch, "bm1gen", name)
            original = path.read_text()
            assert original_text in original, f"{name} no longer holds {original_text!r}"
            assert tests in passing or run_pytest(tests, scratch) == 0, f"{tests} does not pass even with no fault"
            passing.add(tests)
            path.write_text(original.replace(original_text, mutated_text, 1))
            caught = run_pytest(tests, scratch) == 1  # any other status means that no test ran
            path.write_text(original)
            survivors += not caught
            print(f"{number:2} {'caught  ' if caught else 'SURVIVED'} {name}: {original_text.strip()}", flush=True)
    sys.exit(survivors > 0)


if __name__ == "__main__":
    main()
