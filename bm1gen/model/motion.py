"""How a target moves over a grid between one row of readings and the next."""

import math
from typing import NamedTuple

import numpy as np

from bm1gen.errors import InputError
from bm1gen.model.grid import Grid
from bm1gen.model.scales import validate_labels
from bm1gen.structs import FrozenStruct

_MAX_DRIFT = 1e4  # cells; above this, rounding error dominates a kernel's finite differences


class Kernel(NamedTuple):
    """The probability of moving by each of `offsets` cells along one axis."""

    offsets: np.ndarray
    probabilities: np.ndarray


class Motion(FrozenStruct, frozen=True):
    """Each step turns, translates and drifts, or with probability `jump` goes to a uniformly random cell.

    `sigma` is the drift along x and along y, in the grid's units, and `turn_sigma` the heading's, in degrees.
    `dx` and `dy`, or with a heading `forward` and `turn`, name the controls: the inputs that give the displacement
    since the previous row. A missing control counts as 0.
    `reach` and `turn_reach` are the maximum controls that hardware must support; exact filtering has no limit.
    """

    sigma: float
    jump: float = 0.0
    forward: str | None = None
    turn: str | None = None
    turn_sigma: float = 0.0
    dx: str | None = None
    dy: str | None = None
    reach: float | None = None
    turn_reach: float | None = None

    def __post_init__(self) -> None:
        for name, upper_bound in {"sigma": math.inf, "turn_sigma": 3600, "jump": 1}.items():
            value = getattr(self, name)
            if not isinstance(value, int | float | np.number) or not 0 <= value < upper_bound:
                raise InputError(f"motion: {name} must be a number from 0 up, and below {upper_bound}, not {value!r}")
            self._set_field(name, float(value))
        for name in ("reach", "turn_reach"):
            if (value := getattr(self, name)) is not None:
                if not 0 < value < math.inf:
                    raise InputError(f"motion: {name} must be above 0, not {value!r}")
                self._set_field(name, float(value))
        if not all(isinstance(name, str) for name in self.controls.values()):
            raise InputError("motion: forward, turn, dx and dy are the names of columns")
        if self.controls:
            validate_labels(self.controls.values(), "motion: the controls' columns")

    @property
    def controls(self) -> dict[str, str]:
        """The column name of each configured control, by its key."""
        keys = ("forward", "turn", "dx", "dy")
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}

    def get_reach(self, key: str, grid: Grid) -> float:
        """Return the maximum magnitude of the control `key`: by default one cell, or 45 degrees for a turn."""
        if key == "turn":
            return self.turn_reach or 45.0
        return self.reach or min(grid.x.step, grid.y.step)

    def get_cell_size(self, key: str, grid: Grid) -> float:
        """Return the value of the control `key` that moves the target by one cell."""
        return grid.axes["heading"].step if key == "turn" else min(grid.x.step, grid.y.step)

    def check_grid(self, grid: Grid) -> None:
        if grid.heading and (self.dx is not None or self.dy is not None):
            raise InputError("motion: with a heading, give `forward` and `turn` in place of `dx` and `dy`")
        if not grid.heading and (self.forward is not None or self.turn is not None or self.turn_sigma):
            raise InputError("motion: `forward`, `turn` and `turn_sigma` need a `heading` in the grid")
        if grid.x.wrap or grid.y.wrap:
            raise InputError("motion: the map has edges, so x and y cannot wrap")
        if self.get_drifts(grid).max() > _MAX_DRIFT:
            raise InputError(
                f"motion: sigma={self.sigma:g} or turn_sigma={self.turn_sigma:g} is over {_MAX_DRIFT:,.0f} cells "
                "a step; lower it, or use a coarser grid"
            )

    def get_drifts(self, grid: Grid) -> np.ndarray:
        """Return the standard deviation of one step along each axis, in cells."""
        sigmas = self.sigma, self.sigma, self.turn_sigma
        return np.array([sigma / axis.step for sigma, axis in zip(sigmas, grid.axes.values(), strict=False)])

    def get_drift_variance(self, grid: Grid, axis: int) -> float:
        """Return the variance that one step at rest adds along `axis`, in cells squared."""
        offsets, probabilities = self.kernel(grid, axis, min_probability=1e-12)
        return float(probabilities @ offsets**2)

    def get_control_gains(self, grid: Grid) -> list[tuple[str | None, np.ndarray]]:
        """Return, for each axis, its control's column name and the cells moved per unit of control, by heading."""
        if not grid.heading:
            return [(self.dx, np.array([1 / grid.x.step])), (self.dy, np.array([1 / grid.y.step]))]
        headings = grid.axes["heading"]
        east, north = np.cos(np.radians(headings.values)).round(15), np.sin(np.radians(headings.values)).round(15)
        turning = np.full(grid.heading, 1 / headings.step)
        return [(self.forward, east / grid.x.step), (self.forward, north / grid.y.step), (self.turn, turning)]

    def kernel(self, grid: Grid, axis: int, shift: float = 0.0, min_probability: float = 1e-6) -> Kernel:
        """Return the kernel for a shift of `shift` cells along `axis`, without entries below `min_probability`.

        A step's kernel is the product of those of its axes.
        """
        from bm1gen.model.kernels import compute_shift_probabilities

        drift = self.get_drifts(grid)[axis]
        radius = math.ceil(drift * math.sqrt(-2 * math.log(min_probability))) + 2
        offsets = round(shift) + np.arange(-radius, radius + 1)
        probabilities = compute_shift_probabilities(offsets, shift, drift)
        return Kernel(offsets[probabilities >= min_probability], probabilities[probabilities >= min_probability])
