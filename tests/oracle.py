"""Random models, stress inputs and a floating-point oracle that is independent of bm1gen's inference."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

import bm1gen

KINDS = ("tables", "gaussians", "counts", "grids", "filters")


class Table(NamedTuple):
    p: np.ndarray

    def log(self, x):
        with np.errstate(divide="ignore"):
            return np.log(self.p.T[x.astype(int)])

    def draw(self, truth, rng, spread=1):
        below = (self.p ** (1 / spread)).cumsum(axis=1)[truth]
        return (rng.random(len(truth))[:, None] * below[:, -1:] > below).sum(axis=1).astype(float)

    def draw_uniform(self, count, rng):
        return rng.integers(self.p.shape[1], size=count).astype(float)

    def build_sensor(self, name):
        return bm1gen.Table(name, self.p)


class Normal(NamedTuple):
    mean: np.ndarray
    sigma: np.ndarray

    def log(self, x):
        return -0.5 * ((x[:, None] - self.mean) / self.sigma) ** 2 - np.log(self.sigma)

    def draw(self, truth, rng, spread=1):
        noise = rng.standard_t(3, len(truth)) if spread > 1 else rng.normal(size=len(truth))
        return self.mean[truth] + self.sigma[truth] * noise

    def draw_uniform(self, count, rng):
        return rng.uniform((self.mean - 3 * self.sigma).min(), (self.mean + 3 * self.sigma).max(), count)

    def build_sensor(self, name):
        return bm1gen.Gaussian(name, self.mean, self.sigma)


class Poisson(NamedTuple):
    weight: np.ndarray
    rate: np.ndarray

    def log(self, x):
        return x[:, None] * self.weight

    def draw(self, truth, rng, spread=1):
        return rng.poisson(self.rate[truth]) * (rng.lognormal(-1, 1, len(truth)) if spread > 1 else 1.0)

    def draw_uniform(self, count, rng):
        return rng.uniform(0, 3 * self.rate.max(), count)

    def build_sensor(self, name):
        return bm1gen.Count(name, self.weight, self.rate)


class Case(NamedTuple):
    parts: list
    prior: np.ndarray
    transition: np.ndarray | None = None
    side: int = 0
    landmarks: np.ndarray | None = None

    def model(self):
        axis = bm1gen.Levels(0, 1, max(1, self.side))
        hypotheses = bm1gen.Grid(axis, axis) if self.side else list(range(len(self.prior)))
        sensors = [part.build_sensor(f"s{index}") for index, part in enumerate(self.parts)]
        return bm1gen.Model(hypotheses, sensors, self.prior, self.transition)

    def posterior(self, X, lengths=None):
        logs = sum(part.log(x) for part, x in zip(self.parts, X.T, strict=True))
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.transition is None:
                logs = logs + np.log(self.prior)
            else:
                logs = self._run_forward_pass(logs.reshape(len(lengths), -1, 2)).reshape(-1, 2)
            return np.exp(logs - logsumexp(logs, axis=1, keepdims=True))

    def _run_forward_pass(self, logs):
        """Of sequences of one length, side by side."""
        predicted, moves = np.log(self.prior), np.log(self.transition)
        for step in range(logs.shape[1]):
            joint = predicted + logs[:, step]
            logs[:, step] = joint = joint - np.logaddexp(joint[:, :1], joint[:, 1:])
            predicted = np.logaddexp(joint[:, :1] + moves[0], joint[:, 1:] + moves[1])
        return logs


def make_random_case(seed):
    rng, kind = np.random.default_rng([seed, 77]), KINDS[seed % len(KINDS)]
    count = 2 if kind == "filters" else int(rng.integers(2, 9))

    def draw_table_part():
        p = rng.dirichlet(np.full(rng.integers(2, 6), rng.choice([0.3, 1, 30])), count) + 10 ** rng.uniform(-6, -2)
        return Table(p / p.sum(axis=1, keepdims=True))

    def draw_normal_part():
        unit, sigma = 10 ** rng.uniform(-2, 3), rng.lognormal(0, rng.choice([0.1, 0.7]), count)
        mean = rng.normal(0, 10 ** rng.uniform(-1, 1.2), count)
        if rng.random() < 0.15:  # a class in which the reading is a constant
            mean[0], sigma[0] = rng.choice([0, mean[0]]), 3e-5
        return Normal(unit * mean, unit * sigma)

    def prior(size):
        weights = 10 ** rng.uniform(-rng.choice([0.5, 3, 6]), 0, size)
        return weights / weights.sum()

    if kind == "counts":
        shares = rng.dirichlet(np.full(rng.integers(2, 9), rng.choice([0.5, 5])), count) + 1e-4
        total = 10 ** rng.uniform(0, 1.7)
        return Case([Poisson(np.log(share), total * share) for share in shares.T], prior(count))
    if kind == "grids":
        side = int(rng.integers(3, 11))
        points, sigma = np.array(list(itertools.product(range(side), repeat=2))), 10 ** rng.uniform(-1.3, 0.4)
        landmarks = rng.uniform(-1, side, (rng.integers(2, 5), 2))
        distances = [np.hypot(*(points - landmark).T) for landmark in landmarks]
        parts = [Normal(d, sigma * (1 + rng.choice([0, 0.1]) * d)) for d in distances]
        return Case(parts, prior(side**2) if rng.random() < 0.3 else np.ones(side**2), None, side, landmarks)
    makers = {
        "tables": [draw_table_part],
        "gaussians": [draw_normal_part, draw_normal_part, draw_normal_part, draw_table_part],
        "filters": [draw_table_part, draw_normal_part],
    }[kind]
    parts = [makers[rng.integers(len(makers))]() for _ in range(rng.integers(1, 4 if kind == "filters" else 6))]
    if kind != "filters":
        return Case(parts, prior(count))
    alpha, beta = 10 ** rng.uniform(-6, -0.3, 2)
    return Case(
        parts, prior(2), np.array([[1 - alpha, alpha], [beta * (keep := rng.random() > 0.15), 1 - beta * keep]])
    )


def generate_reading_sets(case, size, rng):
    """By name: readings, the truth where it is known, and the lengths of any sequences."""
    count, lengths = len(case.prior), None
    truth = segment_indices = np.arange(size)
    if case.transition is None:
        truth = truth % count
    else:  # sequences that start in state 0, and change state three times, or once if there is no way back
        lengths = [size // 4] * 32
        changes = np.sort(rng.integers(0, lengths[0], (len(lengths), 1, 3 if case.transition[1, 0] else 1)))
        passed = (np.arange(lengths[0])[:, None] >= changes).sum(axis=2)
        truth, segment_indices = passed.ravel() % 2, (passed + 4 * np.arange(len(lengths))[:, None]).ravel()

    def draw_readings(truth, spread=1):
        return np.column_stack([part.draw(truth, rng, spread) for part in case.parts])

    sound, segment_count = draw_readings(truth), segment_indices.max() + 1
    faulty = rng.integers(len(case.parts), size=segment_count)[segment_indices, None] == np.arange(len(case.parts))
    stuck = np.column_stack([part.draw_uniform(segment_count, rng) for part in case.parts])[segment_indices]
    sets = {
        "stuck": np.where(faulty, stuck, sound),
        "contradicting": np.where(
            faulty, draw_readings(rng.integers(count, size=segment_count)[segment_indices]), sound
        ),
        "wide tails": draw_readings(truth, spread=3),
    }
    if case.side:
        positions = rng.uniform(0, case.side - 1, (size, 1, 2))
        sigmas = [part.sigma.mean() for part in case.parts]
        sets["between points"] = rng.normal(np.linalg.norm(positions - case.landmarks, axis=2), sigmas)
    elif case.transition is None and all(isinstance(part, Table) for part in case.parts):
        sets["enumerated"] = np.array(list(itertools.product(*(range(part.p.shape[1]) for part in case.parts))))
    for index, part in enumerate(case.parts):
        if isinstance(part, Normal) and part.sigma[0] < 1e-3 * part.sigma.max():
            sets["beside a constant"] = beside = sound.copy()
            beside[:, index] = part.mean[0] + (part.sigma[0] * 10 ** rng.uniform(0, 4, segment_count))[segment_indices]
    return {"equal shares": (sound, truth, lengths)} | {name: (X, None, lengths) for name, X in sets.items()}


class Verdict(NamedTuple):
    meets_goal: bool
    ok: int
    wrong: dict  # by set: the ok answers above a TV of 0.5, and all its ok answers
    recall_loss: float  # of the class that loses most, with a flagged answer as a miss
    agreement: float  # of labels, on draws in equal shares or with forced changes

    @property
    def wrong_fraction(self):
        return sum(wrong for wrong, _ in self.wrong.values()) / max(1, self.ok)


def evaluate_random_case(seed, size=8000, **options):
    case = make_random_case(seed)
    design, wrong, loss, agreement = bm1gen.compile(case.model(), **options), {}, 0.0, 1.0
    for name, (X, truth, lengths) in generate_reading_sets(case, size, np.random.default_rng([seed, 78])).items():
        run, exact = design.run(X, lengths), case.posterior(X, lengths)
        ok = run.status == "ok"
        wrong[name] = int(np.sum(np.abs(run.proba - exact)[ok].sum(axis=1) / 2 > 0.5)), int(ok.sum())
        if truth is not None and not case.side:
            found, right = (run.best == truth) & (run.status == "ok"), exact.argmax(axis=1) == truth
            loss = max(right[truth == each].mean() - found[truth == each].mean() for each in np.unique(truth))
            agreement = np.mean(run.best == exact.argmax(axis=1))
    return Verdict(design.meets_goal, sum(ok for _, ok in wrong.values()), wrong, float(loss), float(agreement))
