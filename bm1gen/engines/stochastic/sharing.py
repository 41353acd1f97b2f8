"""Stream sharing: rows with nearly equal likelihoods in a column share one cell's stream.

Rows are compared by the square roots of their likelihoods. That squared distance approximates the squared error in log
likelihood, weighted by each reading's probability, which determines the error of the posterior.
"""

import heapq
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from bm1gen.engines.stochastic.cells import CELLS
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.tables import quantize_probabilities

_MAX_FEATURES = 64
_FEATURE_SCALE = 1 << 10  # features are integers, so that their dot products are identical on every platform
_KMEANS_ITERATIONS = 6


class Clustering:
    """Divisive clustering of one column's rows, which always takes the split that most reduces the squared error.

    Rows with different zero-probability masks start in different clusters, so that an impossible row never fires.
    """

    def __init__(self, table: np.ndarray, probabilities: np.ndarray, zero_mask: np.ndarray | None) -> None:
        self._probabilities = probabilities
        keys = table if zero_mask is None else np.vstack([table, zero_mask])
        first_indices, self._inverse = _find_unique_columns(keys)
        self._table, self._weights = table[:, first_indices], np.bincount(self._inverse)
        self._initial_groups = np.zeros(len(first_indices), int)
        if zero_mask is not None:
            self._initial_groups = _find_unique_columns(zero_mask[:, first_indices])[1]
        self.min_streams, self.unique_count = int(self._initial_groups.max()) + 1, len(first_indices)
        self._splits: list[tuple[float, np.ndarray]] = []
        self._queue: list[tuple[float, int, np.ndarray, np.ndarray]] = []
        self._features = np.empty(0)

    def compute_gains(self, stream_count: int) -> list[float]:
        """Return the reduction in squared error from each stream beyond `min_streams`, up to `stream_count`."""
        if not self._features.size:
            self._features = _compute_features(self._probabilities[self._table])
            for group in range(self.min_streams):
                self._push_split(np.flatnonzero(self._initial_groups == group))
        while self._queue and self.min_streams + len(self._splits) < stream_count:
            negative_gain, _, kept, moved = heapq.heappop(self._queue)
            self._splits.append((-negative_gain, moved))
            self._push_split(kept)
            self._push_split(moved)
        return [gain for gain, _ in self._splits[: max(0, stream_count - self.min_streams)]]

    def _push_split(self, members: np.ndarray) -> None:
        """Queue the best split of `members` along the line between two distant members."""
        if len(members) < 2:
            return
        points = self._features[members]
        pole = points[np.square(points - points[0]).sum(axis=1).argmax()]
        opposite_pole = points[np.square(points - pole).sum(axis=1).argmax()]
        order = np.argsort(points @ (pole - opposite_pole), kind="stable")
        members, weights = members[order], self._weights[members[order]]
        sums, cumulative_weights = np.cumsum(points[order] * weights[:, None], axis=0), np.cumsum(weights)
        total, cumulative_weights = cumulative_weights[-1], cumulative_weights[:-1]
        separation = np.square(sums[:-1] * total - sums[-1] * cumulative_weights[:, None]).sum(axis=1)
        gains = separation / (cumulative_weights * (total - cumulative_weights) * total)
        cut = int(gains.argmax())
        heapq.heappush(self._queue, (-gains[cut], int(members[0]), members[: cut + 1], members[cut + 1 :]))

    def cluster(self, stream_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the stored values of up to max(`stream_count`, `min_streams`) streams, and each row's stream index."""
        if stream_count >= self.unique_count:
            return self._table, self._inverse
        groups = self._initial_groups.copy()
        for group_id, (_, moved) in enumerate(self._splits[: len(self.compute_gains(stream_count))], self.min_streams):
            groups[moved] = group_id
        for _ in range(_KMEANS_ITERATIONS):  # assign each row to the nearest centroid
            centres = np.rint(self._compute_means(self._features, groups))
            distances = np.square(centres).sum(axis=1) - 2 * self._features @ centres.T
            if self.min_streams > 1:
                centre_groups = self._initial_groups[np.unique(groups, return_index=True)[1]]
                distances[self._initial_groups[:, None] != centre_groups] = np.inf
            groups = np.unique(distances.argmin(axis=1), return_inverse=True)[1]
        # Order the streams by mean row index, so that each block RAM's streams are routed to one region of the chip.
        taps = groups[self._inverse]
        mean_rows = np.bincount(taps, np.arange(len(taps))) / np.bincount(taps)
        groups = np.argsort(np.argsort(mean_rows, kind="stable"))[groups]
        means = self._compute_means(self._probabilities[self._table.T], groups).T
        scaled = means / means.max(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
        return quantize_probabilities(scaled, self._probabilities), groups[self._inverse]

    def _compute_means(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        sums = np.add.reduceat((values * self._weights[:, None])[order], starts)
        return sums / np.bincount(groups, self._weights)[:, None]


class StreamSharing:
    """Builds stream-sharing variants of a machine that has one cell per row."""

    def __init__(self, spec: StochasticMachine) -> None:
        self._spec = spec
        probabilities = CELLS[spec.cell].get_probabilities(spec.bits)
        masks = spec.zero_probability_mask
        self.columns = [Clustering(table, probabilities, masks.get(index)) for index, table in enumerate(spec.tables)]
        self.sensors = self.columns[: len(spec.scales)]

    def build_machine(self, streams: Sequence[int] = ()) -> StochasticMachine:
        """Return a machine with `streams[i]` streams for sensor i. Other columns merge only identical rows."""
        counts = [*streams, *(column.unique_count for column in self.columns[len(streams) :])]
        tables, taps = zip(*map(Clustering.cluster, self.columns, counts, strict=True), strict=True)
        if all(table.shape[1] == self._spec.hypothesis_count for table in tables):
            return self._spec
        return replace(self._spec, tables=tables, taps=tuple(tap.astype(np.uint16) for tap in taps))

    def allocate_streams(self, mean_count: int, step: int) -> tuple[int, ...]:
        """Allocate about `mean_count` streams per sensor by gain, and return the counts, in multiples of `step`."""
        gains = [np.sort(sensor.compute_gains(2 * mean_count))[::-1] for sensor in self.sensors]
        pooled = np.sort(np.concatenate([[0], *gains]))[::-1]
        min_gain = pooled[min(mean_count * len(gains), len(pooled) - 1)]
        requested = [
            sensor.min_streams + np.count_nonzero(sensor_gains > min_gain)
            for sensor, sensor_gains in zip(self.sensors, gains, strict=True)
        ]
        rounded = [max(1, round(count / step)) * step for count in requested]
        return tuple(min(count, sensor.unique_count) for count, sensor in zip(rounded, self.sensors, strict=True))


def _find_unique_columns(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each unique column, and each column's ID, numbered in order of appearance."""
    ids: dict[bytes, int] = {}
    inverse = np.array([ids.setdefault(column.tobytes(), len(ids)) for column in table.T])
    return np.unique(inverse, return_index=True)[1], inverse


def _compute_features(likelihoods: np.ndarray) -> np.ndarray:
    """Return features of shape (rows, features). A random sign projection reduces sensors that have many codes."""
    roots = np.rint(_FEATURE_SCALE * np.sqrt(likelihoods.T))
    if len(likelihoods) <= _MAX_FEATURES:
        return roots
    entropy = np.random.SeedSequence(0).generate_state(len(likelihoods) * _MAX_FEATURES)
    return np.rint(roots @ np.where(entropy & 1, 1.0, -1.0).reshape(-1, _MAX_FEATURES) / np.sqrt(len(likelihoods)))
