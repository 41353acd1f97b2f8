"""Floorplanning of a wide array of gates on an ECP5, between synthesis and placement.

If many rows tap each stream, nextpnr minimizes wire length by packing all their gates into one congested region, which
it then cannot route. So the fan-in of each bit of a register with `FLOORPLAN_ATTRIBUTE` is pinned to a separate tile.
"""

import json
import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bm1gen.blocks.pipeline import FLOORPLAN_ATTRIBUTE


class Die(NamedTuple):
    """Logic tiles span coordinates 2 to `last_column` and `last_row`, except the block RAM and DSP rows."""

    last_column: int
    last_row: int
    non_logic_rows: range
    middle_row: int  # between rows of block RAMs


DIES = {  # keyed by LUT count, in thousands
    12: Die(70, 48, range(13, 48, 12), 25),
    25: Die(70, 48, range(13, 48, 12), 25),
    45: Die(88, 69, range(10, 69, 12), 34),
    85: Die(124, 93, range(10, 93, 12), 58),
}
_PITCH = 1.7  # tiles between adjacent rows' gates, if the die is large enough; the counters fill the gaps
_LUT_SITES = [f"SLICE{name}.K{lut}" for name in "ABCD" for lut in range(2)]

Cell = dict[str, Any]  # as in Yosys's JSON
Net = int | str  # a net's number, or a constant such as "0"


def floorplan_netlist(netlist: Path, top: str, kilo_luts: str) -> None:
    """Add placement constraints to the Yosys JSON file `netlist`, in place."""
    design = json.loads(netlist.read_bytes())
    pin_gates(design["modules"][top], DIES[int(kilo_luts)])
    netlist.write_text(json.dumps(design))


def pin_gates(module: dict[str, Any], die: Die) -> None:
    drivers = {
        net: cell
        for cell in module["cells"].values()
        for port, nets in cell["connections"].items()
        if cell["port_directions"][port] == "output"
        for net in nets
    }
    bits = next((wire["bits"] for wire in module["netnames"].values() if FLOORPLAN_ATTRIBUTE in wire["attributes"]), [])
    registers = [drivers.get(net) for net in bits]  # synthesis may have made a bit constant
    rows = [list(_iter_fan_in(register["connections"]["DI"], drivers)) if register else [] for register in registers]
    tiles = [f"X{x}/Y{y}" for x, y in _find_best_layout(rows, die)]
    # nextpnr packs a register with its last gate, so pin the two together, before another row claims that gate.
    for register, gates, tile in zip(registers, rows, tiles, strict=True):
        if register and gates and "BEL" not in gates[0]["attributes"]:
            gates[0]["attributes"]["BEL"], register["attributes"]["BEL"] = f"{tile}/SLICEA.K0", f"{tile}/SLICEA.FF0"
    for gates, tile in zip(rows, tiles, strict=True):
        for gate, site in zip(gates[1:], _LUT_SITES[1:], strict=False):
            gate["attributes"].setdefault("BEL", f"{tile}/{site}")


def _iter_fan_in(nets: list[Net], drivers: dict[Net, Cell]) -> Iterator[Cell]:
    """Yield the LUTs in the combinational fan-in of `nets`."""
    for cell in (drivers[net] for net in nets if net in drivers):
        if cell["type"] == "LUT4":
            yield cell
            yield from _iter_fan_in(_get_input_nets(cell), drivers)


def _get_input_nets(gate: Cell) -> list[Net]:
    return [net for port in "ABCD" for net in gate["connections"][port] if isinstance(net, int)]


def _find_best_layout(rows: list[list[Cell]], die: Die) -> np.ndarray:
    """Return each row's tile. Rows are grid points in row-major order; the matching line length minimizes wiring."""
    connections = {(net, row) for row, gates in enumerate(rows) for gate in gates for net in _get_input_nets(gate)}
    pins = np.array(sorted(connections))
    net_starts = np.unique(pins[:, 0], return_index=True)[1]

    def compute_wire_density(tiles: np.ndarray) -> float:
        """Return the wire length per tile of area, since a compressed lattice has short but congested wires."""
        ends = tiles[pins[:, 1]]
        length = (np.maximum.reduceat(ends, net_starts) - np.minimum.reduceat(ends, net_starts)).sum()
        return length / np.prod(np.ptp(tiles, axis=0) + 1)

    count = len(rows)
    columns = list(range(2, die.last_column + 1))
    logic_rows = [y for y in range(2, die.last_row + 1) if y not in die.non_logic_rows]

    def make_lattice(line_length: int) -> np.ndarray:
        xs = _space_evenly(columns, math.ceil(count / line_length), die.last_column // 2)
        return np.array(list(product(xs, _space_evenly(logic_rows, line_length, die.middle_row)))[:count])

    # If the grid's lines are longer than the die, no candidate length matches them.
    line_lengths = range(math.ceil(count / len(columns)), len(logic_rows) + 1)
    return min(map(make_lattice, line_lengths), key=compute_wire_density)


def _space_evenly(coordinates: list[int], count: int, middle: int) -> list[int]:
    span = min(round(_PITCH * count), len(coordinates))
    first = int(np.clip(np.searchsorted(coordinates, middle) - span // 2, 0, len(coordinates) - span))
    return [coordinates[first + index * span // count] for index in range(count)]
