"""Small models in time, each of which brings out another part of the tracker."""

from functools import cache

import numpy as np

import bm1gen
from bm1gen import Gaussian, Grid, Levels, Model, Motion, Table


def chain(shape, states, leave=0.1, sigma=0.6):
    """`shape` is "dense", "ring" or "left to right"."""
    onward = {
        "dense": np.random.default_rng(states).dirichlet(np.ones(states), states),
        "ring": np.roll(np.eye(states), 1, axis=1),
        "left to right": np.eye(states)[np.minimum(np.arange(states) + 1, states - 1)],
    }[shape]
    prior = np.eye(states)[0] if shape == "left to right" else None
    sensor = Gaussian("x", np.arange(states), sigma)
    return Model(tuple(range(states)), (sensor,), prior, (1 - leave) * np.eye(states) + leave * onward)


def make_uneven_chain():
    """One state has many ways in and one has none, and readings rule states out."""
    transition = np.eye(6, k=1) * 0.5 + np.eye(6)[3] * 0.5
    transition[5, 5] = 0.5
    likelihood = np.random.default_rng(0).random((6, 4)) * (np.arange(24).reshape(6, 4) % 5 > 1)
    sensors = Table("a", likelihood + np.eye(4)[0] * 0.1), Table("b", np.eye(2)[[0, 0, 0, 1, 1, 1]])
    return Model(tuple("abcdef"), sensors, [3, 1, 1, 1, 0, 1], transition)


def make_plane_model(width=5, depth=10, **motion):
    grid = Grid(Levels(0, 1, width), Levels(0, 1, depth))
    sensors = grid.range_sensor("r", (0, 0), 1, outliers=0.05), grid.bearing_sensor("b", (-2, 3), 12)
    return Model(grid, sensors, motion=Motion(**{"sigma": 0.3, "jump": 1e-3} | motion))


def make_rover_model():
    grid = Grid(Levels(0, 1, 3), Levels(0, 1, 3), heading=6)
    sensors = grid.range_sensor("r", (0, 0), 0.5, outliers=0.1), grid.bearing_sensor("b", (4, 1), 30, relative=True)
    return Model(grid, sensors, motion=Motion(0.1, 1e-2, forward="forward", turn="turn", turn_sigma=10))


def make_narrow_state_chain():
    """One state's sigma is too small for uniform levels."""
    return Model(tuple("abc"), (Gaussian("x", [0, 0, 50], [0.01, 10, 3]),), transition=np.eye(3) * 0.7 + 0.1)


def make_table_chain():
    """Outliers with unequal deviations need tables, one of them on a circle."""
    line = Gaussian("x", [0, 1, 2], [1, 0.6, 0.8], outliers=0.05)
    circle = Gaussian("angle", [0, 100, 250], [40, 60, 50], period=360, outliers=0.05)
    return Model((0, 1, 2), (line, circle), transition=chain("dense", 3, leave=0.01).transition)


def make_walled_grid():
    """No jumps, a prior that rules cells out, and a reading that does."""
    model = make_plane_model(4, 4, jump=0, dx="east")
    side = Table("side", np.c_[np.eye(2)[np.arange(16) // 8], np.zeros(16)])
    return Model(model.hypotheses, (*model.evidence, side), np.arange(16) % 5, motion=model.motion)


_RECIPES = {
    "dense": (lambda: chain("dense", 5), {}),
    "dense, all lanes": (lambda: chain("dense", 3), {"lanes": 3}),
    "ring, narrow": (lambda: chain("ring", 4, sigma=0.2), {"bits": 9, "accuracy": 0.3}),
    "left to right, narrow": (lambda: chain("left to right", 4, sigma=0.2), {"bits": 9, "accuracy": 0.3}),
    "uneven": (make_uneven_chain, {"lanes": 2}),
    "faulty": (lambda: chain("ring", 3), {"flip_rates": 0.02}),
    "plane": (make_plane_model, {}),
    "plane, lanes": (lambda: make_plane_model(3, 6, dx="east", dy="north"), {"lanes": 3}),
    "rover": (make_rover_model, {}),
    "rover, lanes": (make_rover_model, {"lanes": 2}),
    "uneven, folded": (make_uneven_chain, {"fold": True}),
    "ring, folded": (lambda: chain("ring", 3), {"fold": True}),
    "plane, folded": (lambda: make_plane_model(3, 6, dx="east", dy="north"), {"lanes": 2, "fold": True}),
    "walled": (make_walled_grid, {"flip_rates": 0.002}),
    "dithered bins": (make_narrow_state_chain, {}),
    "dithered tables": (make_table_chain, {}),
    "dithered tables, folded": (make_table_chain, {"fold": True}),
}
DESIGNS = list(_RECIPES)


@cache
def get_tracker_design(kind):
    model, options = _RECIPES[kind]
    return bm1gen.compile(model(), **{"accuracy": 0.1} | options)
