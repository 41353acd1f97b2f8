import numpy as np
import pytest

import bm1gen
from bm1gen.blocks.pipeline import FLOORPLAN_ATTRIBUTE
from bm1gen.fpga.board import load_board
from bm1gen.fpga.floorplan import DIES, pin_gates
from bm1gen.fpga.plan import plan_build


def make_netlist(line_count, line_length):
    """Each row ANDs the stream of its x with that of its y, in two gates, into a register."""
    cells, bits = {}, []
    for row in range(line_count * line_length):
        first, second, registered = (10_000 + 3 * row + offset for offset in range(3))
        for name, source, output in (f"x{row}", "0", first), (f"y{row}", first, second):
            stream = 100 + row // line_length if name[0] == "x" else 1000 + row % line_length
            connections = {"A": [stream], "B": [source], "C": ["0"], "D": ["0"], "Z": [output]}
            cells[name] = {"type": "LUT4", "connections": connections}
        cells[f"q{row}"] = {"type": "TRELLIS_FF", "connections": {"DI": [second], "Q": [registered]}}
        bits.append(registered)
    for cell in cells.values():
        cell["attributes"] = {}
        cell["port_directions"] = {port: "output" if port in "ZQ" else "input" for port in cell["connections"]}
    return {"cells": cells, "netnames": {"fired": {"bits": bits, "attributes": {FLOORPLAN_ATTRIBUTE: "1"}}}}


@pytest.mark.parametrize("kilo_luts", DIES)
def test_die_lut_count_matches_board(kilo_luts):
    die = DIES[kilo_luts]
    tiles = (die.last_column - 1) * (die.last_row - 1 - len(die.non_logic_rows))
    assert 8 * tiles == load_board(f"ulx3s-{max(kilo_luts, 25)}f").capacity.luts


@pytest.mark.parametrize(
    ("line_count", "line_length", "kilo_luts"), [(32, 32, 25), (27, 21, 45), (12, 50, 85), (64, 64, 85)]
)
def test_rows_get_distinct_tiles_in_grid_order(line_count, line_length, kilo_luts):
    module, die = make_netlist(line_count, line_length), DIES[kilo_luts]
    pin_gates(module, die)
    sites = {name: cell["attributes"]["BEL"].split("/") for name, cell in module["cells"].items()}
    assert len({tuple(site) for site in sites.values()}) == len(sites)
    tiles = np.array(
        [
            [[int(part[1:]) for part in sites[f"{kind}{row}"][:2]] for row in range(line_count * line_length)]
            for kind in "xyq"
        ]
    )
    assert (tiles == tiles[0]).all()
    x, y = tiles[0].T
    assert 2 <= x.min() and x.max() <= die.last_column and not set(y) & set(die.non_logic_rows)
    assert np.corrcoef(x, np.arange(line_count * line_length) // line_length)[0, 1] > 0.95
    assert np.corrcoef(y, np.arange(line_count * line_length) % line_length)[0, 1] > 0.95


@pytest.mark.filterwarnings("ignore::bm1gen.Bm1genWarning")
def test_only_congested_matrix_is_floorplanned():
    def list_stages(grid):
        spec = bm1gen.compile(bm1gen.load("boat", grid=grid), streams=20, cycles=256, bits=6).spec
        return [step.stage for step in plan_build(spec, load_board("ulx3s-25f")).steps]

    assert list_stages(15)[:3] == ["synthesis", "floorplan", "place and route"]
    assert "floorplan" not in list_stages(3)
