"""Small models that differ by a seed, as between training runs, and their reloadable designs."""

from functools import cache

import numpy as np
from msgspec.structs import replace
from tracker_models import make_plane_model, make_rover_model

import bm1gen
from bm1gen import Gaussian, Model, Table
from bm1gen.model.sensors import Count, Linear


def make_mixed_model(seed, labels="abc"):
    """Return a model with a sensor for each kind of term. One is uninformative for seed 0."""
    rng, count = np.random.default_rng(seed), len(labels)
    table = rng.uniform(0.05, 1, (count, 3))
    table[seed % count, 2] = 0
    sensors = (
        Gaussian("g", np.arange(count) + rng.normal(0, 0.2, count), rng.uniform(0.4, 0.7, count)),
        Table("t", table),
        Count("n", np.linspace(-1, 0, count) * rng.uniform(0.5, 1), np.full(count, 2.0)),
        Linear("x", np.linspace(-1, 1, count) * rng.uniform(0.5, 1), 0.0, 1.0),
        Gaussian("quiet", rng.normal(0, 0.5, count) * bool(seed), 1),
    )
    return Model(tuple(labels), sensors, rng.uniform(0.2, 1, count))


def make_table_model(seed, labels="ab"):
    rng = np.random.default_rng(seed)
    sensors = [Table(f"t{index}", rng.uniform(0.05, 1, (len(labels), 2 + index))) for index in range(2)]
    return Model(tuple(labels), sensors, rng.uniform(0.2, 1, len(labels)))


def make_chain_model(seed, states=3):
    """Return a Markov chain in which each seed forbids a different transition."""
    rng = np.random.default_rng(seed)
    transition = rng.uniform(0.05, 0.2, (states, states)) + np.eye(states)
    transition[seed % states, (seed + 1) % states] = 0 if states > 2 else 0.1
    model = make_table_model(seed, range(states))
    return replace(model, transition=transition / transition.sum(axis=1, keepdims=True))


def perturb_model(model, seed):
    """Return `model` with its landmarks, deviations, drift and prior slightly perturbed."""
    rng = np.random.default_rng(seed)
    shift, scale = (rng.normal(0, 0.2), rng.uniform(0.85, 1.2)) if seed else (0, 1)
    sensors = [
        replace(sensor, mean=sensor.mean + shift * sensor.sigma, sigma=scale * sensor.sigma)
        for sensor in model.evidence
    ]
    motion = replace(model.motion, sigma=scale * model.motion.sigma, jump=model.motion.jump * (1 + seed))
    prior = np.repeat(rng.uniform(0.5, 1, model.grid.shape[:2]), model.grid.heading or 1)
    return replace(model, sensors=tuple(sensors), motion=motion, prior=prior)


RECIPES = {
    "tables": (make_table_model, {"lanes": 2}),
    "tables, folded": (lambda seed: make_table_model(seed, "abc"), {"fold": True}),
    "chain": (lambda seed: make_chain_model(seed, 2), {"engine": "tracker"}),
    "mixed, folded": (lambda seed: make_mixed_model(seed, "ab"), {"fold": True}),
    "mixed, wrapped": (
        make_mixed_model,
        {"lanes": 2, "answer": "summary", "input_levels": {"g": bm1gen.Levels(-8, 1 / 16, 256)}},
    ),
    "chain, folded": (make_chain_model, {"fold": True, "lanes": 2}),
    "plane": (lambda seed: perturb_model(make_plane_model(3, 4), seed), {"accuracy": 0.1}),
    "rover": (lambda seed: perturb_model(make_rover_model(), seed), {"accuracy": 0.1}),
}


@cache
def compile_version(kind, seed, reloadable=True):
    """Return the design for `seed`. Seed 0 is compiled from scratch, and the others `like` it."""
    model, options = RECIPES[kind]
    if seed:
        return bm1gen.compile(model(seed), like=compile_version(kind, 0, reloadable))
    return bm1gen.compile(model(0), reloadable=reloadable, **options)
