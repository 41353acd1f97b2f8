"""A compiled design, and its simulation, export and build methods."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bm1gen.blocks.predictor import Predictor, Run, warn_if_unanswered
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.compiler.directory import write_design_directory
from bm1gen.compiler.store import DESIGN_FILE, DesignData, serialize_design
from bm1gen.errors import InputError
from bm1gen.model.readings import ReadingsLike
from bm1gen.rtl.names import validate_module_name

if TYPE_CHECKING:
    from bm1gen.fpga.build import BuildReport

_TESTBENCH_ROWS = 64


class Design(DesignData, Predictor):
    """A quantized model. `predict`, `predict_proba` and `run` are bit-exact with the hardware."""

    @property
    def fingerprint(self) -> str:
        return self.spec.fingerprint

    @property
    def estimate(self) -> dict[str, int]:
        """The core's estimated resources on an ECP5, without synthesis."""
        from bm1gen.fpga.estimate import compute_size, estimate_core

        resources = self.spec.estimate_resources()
        utilization = estimate_core(resources)
        return {
            "luts": utilization.luts,
            "flip_flops": utilization.flip_flops,
            "memory_bits": resources.memory_bits,
            "block_rams": utilization.block_rams,
            "multipliers": utilization.multipliers,
            "size": round(compute_size(utilization)),
        }

    def __repr__(self) -> str:
        return f"<Design {self.name}: engine {self.engine}, {self.accuracy}>"

    def run(
        self,
        X: ReadingsLike,
        lengths: Sequence[int] | None = None,
        *,
        backend: str | None = None,
        vcd: str | Path | None = None,
        stalls: bool = False,
    ) -> Run:
        """Return the hardware's full answer for each row of `X`.

        `backend` is "fast" (the default), "amaranth" (the default with `vcd`), "icarus" or "verilator".
        """
        if backend == "fast" and vcd is not None:
            raise InputError("the fast simulator has no waveforms; use the amaranth, icarus or verilator backend")
        if backend in (None, "fast") and vcd is None:
            return super().run(X, lengths)
        from bm1gen.rtl.backends import run_backend

        vars(self).pop("_simulator", None)
        trace = None if vcd is None else Path(vcd)
        simulate = partial(run_backend, self.spec, backend=backend or "amaranth", stalls=stalls, vcd=trace)
        return self._run(simulate, X, lengths)

    def runs(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> Iterator[Run]:
        """Like `run`, but yield one batch of rows at a time, so that memory use is bounded."""
        inputs, clipped = self._encode_and_flag(X, lengths)
        simulate, answered = self._create_simulator(), []
        for rows in self._iter_batches(len(clipped)):
            run = Run(self.model, self.spec, simulate(inputs.part(rows)), clipped[rows])
            answered.append(run.answered)
            yield run
        warn_if_unanswered(np.concatenate(answered))

    def resume(self, X: ReadingsLike) -> Run:
        """Like `run`, but a sequential model continues from the fast simulator's last row."""
        if not self.spec.keeps_state:
            return self.run(X)
        if (simulate := vars(self).get("_simulator")) is None:
            raise InputError("there is no run of the fast simulator to resume; start with `run` or `predict`")
        return self._run(simulate, X, None, resume=True)

    def _create_simulator(self) -> Callable[[Inputs], Answers]:
        vars(self)["_simulator"] = simulate = super()._create_simulator()  # the design itself is frozen
        return simulate

    def check(self, X: ReadingsLike | None = None, *, backend: str = "amaranth", stalls: bool = True) -> None:
        """Raise AssertionError unless `backend` matches the fast simulator on `X`, by default a few samples."""
        from bm1gen.rtl.backends import assert_equal_to_simulator

        inputs = self._make_test_inputs().part(slice(3)) if X is None else self.encode(X)[0]
        assert_equal_to_simulator(self.spec, inputs, backend, stalls)

    def verilog(self, name: str | None = None) -> str:
        from bm1gen.rtl.verilog import generate_core_verilog

        return generate_core_verilog(self.spec, validate_module_name(self.name if name is None else name), self.model)

    def write(
        self,
        folder: str | Path | None = None,
        name: str | None = None,
        *,
        bus: str | None = None,
        board: str | Path | None = None,
    ) -> Path:
        """Write the Verilog, its testbench, design.json and a datasheet; by default into rtl_out/NAME.

        `bus` is one of `bm1gen.buses.BUS_NAMES`, such as "axi-lite". It adds a wrapper, its testbench, a C header
        and, for a reloadable design, a tables file. With `board`, the datasheet has that board's estimate and verdict.
        """
        from bm1gen.buses.output_files import generate_bus_files
        from bm1gen.buses.wrapper import Wrapper
        from bm1gen.compiler.datasheet import render_datasheet
        from bm1gen.fpga.board import load_board
        from bm1gen.rtl.testbench import render_testbench
        from bm1gen.rtl.verilog import CoreModules

        name = self.name if name is None else name
        target = None if board is None else load_board(board)
        wrapper = None if bus is None else Wrapper(self.spec, validate_module_name(name), bus)
        modules, inputs = CoreModules(self.spec, validate_module_name(name)), self._make_test_inputs()
        files = {
            DESIGN_FILE: serialize_design(self, name),
            f"{name}.v": modules.generate_verilog(self.model).encode(),
            f"{name}_tb.v": render_testbench(modules, inputs).encode(),
            "datasheet.md": render_datasheet(self, name, self.estimate, target).encode(),
        }
        if wrapper is not None:
            files["datasheet.md"] += wrapper.render_datasheet_section().encode()
            files |= generate_bus_files(wrapper, self.model, self.clip_hold, inputs)
        directory = Path("rtl_out", name) if folder is None else Path(folder)
        write_design_directory(self, directory, files)
        return directory

    def build(self, board: str | Path, folder: str | Path | None = None) -> BuildReport:
        """Build a bitstream for `board`, a built-in name or a board file."""
        from bm1gen.fpga.board import load_board
        from bm1gen.fpga.build import build

        return build(self.spec, self.name, load_board(board), None if folder is None else Path(folder))

    def _make_test_inputs(self) -> Inputs:
        """Return encoded samples from the model. Rows 1, 9, 17 and so on have a missing reading."""
        inputs, _ = self.encode(self.model.sample(_TESTBENCH_ROWS, seed=self.options.seed)[0])
        for index, row in enumerate(range(1, _TESTBENCH_ROWS, 8)):
            sensor = index % len(self.spec.scales)
            inputs.codes[row, sensor] = self.spec.scales[sensor].count
        return inputs._replace(restart=np.arange(_TESTBENCH_ROWS) % 24 == 0)
