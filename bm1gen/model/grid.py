"""Hypotheses that are points on a rectangle, and landmark sensors."""

import math

import numpy as np

from bm1gen.errors import InputError
from bm1gen.limits import check_limit
from bm1gen.model.scales import Levels
from bm1gen.model.sensors import Gaussian
from bm1gen.structs import FrozenStruct


class Grid(FrozenStruct, frozen=True):
    """Hypothesis `ix * y.count + iy` is the point `(x.values[ix], y.values[iy])`.

    `heading` adds a third axis of that many directions, in degrees anticlockwise from +x, of which the first is 0.
    """

    x: Levels
    y: Levels
    heading: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.heading, int | np.integer) or self.heading < 0 or self.heading == 1:
            raise InputError(f"heading must be 0 or an integer of at least 2, not {self.heading!r}")
        self._set_field("heading", int(self.heading))
        check_limit("hypotheses", math.prod(self.shape))  # `len` overflows on a huge count

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> dict[str, Levels]:
        """The axes by name. The last one varies fastest with the hypothesis index."""
        plane = {"x": self.x, "y": self.y}
        return plane | {"heading": Levels(0, 360 / self.heading, self.heading, wrap=True)} if self.heading else plane

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes.values())

    @property
    def points(self) -> np.ndarray:
        """The coordinates of each hypothesis, shape (hypotheses, axes)."""
        values = np.meshgrid(*(axis.values for axis in self.axes.values()), indexing="ij")
        return np.stack(values, axis=-1).reshape(len(self), -1)

    def mean(self, proba: np.ndarray) -> np.ndarray:
        """Return the posterior mean of each row of `proba`, shape (rows, axes). The heading's is a circular mean."""
        points = self.points
        position = proba @ points[:, :2]
        if not self.heading:
            return position
        angle = np.radians(points[:, 2])
        heading = np.degrees(np.arctan2(proba @ np.sin(angle), proba @ np.cos(angle)))
        return np.column_stack([position, heading.round(9) % 360])

    def range_sensor(
        self,
        name: str,
        landmark: tuple[float, float],
        sigma: float,
        sigma_per_distance: float = 0.0,
        scale: Levels | None = None,
        *,
        offset: float = 0.0,
        outliers: float = 0.0,
        outlier_range: tuple[float, float] | None = None,
    ) -> Gaussian:
        """Return a sensor of the distance to `landmark` plus `offset`.

        Its standard deviation is `sigma + sigma_per_distance * distance`.
        """
        distance = np.hypot(*(self.points[:, :2] - landmark).T)
        sigmas = sigma + sigma_per_distance * distance
        return Gaussian(name, distance + offset, sigmas, None, outliers, outlier_range, scale=scale)

    def bearing_sensor(
        self,
        name: str,
        landmark: tuple[float, float],
        sigma: float,
        offset: float = 0.0,
        levels: int | None = None,
        *,
        relative: bool = False,
        outliers: float = 0.0,
    ) -> Gaussian:
        """Return a sensor of the angle from `landmark` to the point plus `offset`, in degrees anticlockwise from +x.

        With `relative`, it is the direction from the point to the landmark, anticlockwise from the heading.
        """
        if relative and not self.heading:
            raise InputError(f"sensor {name!r}: a relative bearing needs a `heading` in the grid")
        points = self.points
        dx, dy = (landmark - points[:, :2] if relative else points[:, :2] - landmark).T
        bearing = (np.degrees(np.arctan2(dy, dx)) - (points[:, 2] if relative else 0) + offset + 180) % 360 - 180
        scale = None if levels is None else Levels(-180, 360 / max(levels, 1), levels, wrap=True)
        return Gaussian(name, bearing, np.array([sigma]), period=360.0, outliers=outliers, scale=scale)
