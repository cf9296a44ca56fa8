"""Lays out a study's runs, and checks every one of them before any is trained."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import product
from math import prod
from os import PathLike, fspath
from typing import Any

import numpy as np

from marl._utils.errors import MarlError
from marl._utils.text import assignments
from marl.config.request import Target
from marl.config.scenario import Algo
from marl.studies.job import Job
from marl.studies.layout import JobMaker, Method, Terms, seeded
from marl.studies.study import Task

MOST_RUNS = 10_000
Layout = list[tuple[Task, dict[tuple[str, int], Job]]]


def sweep(
    algos: Sequence[Algo] = (),
    values: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> list[Method]:
    """Each algorithm with each combination of `{setting: [value, ...]}`."""
    values = values or {}
    for key, options in values.items():
        if not isinstance(options, list | tuple | range | np.ndarray) or not len(options):
            raise MarlError(
                f"the sweep of {key!r} should be a JSON list like [1,2], not {options!r}"
            )
        if key in (fixed or {}):
            raise MarlError(f"{key!r} is both swept and set")
    check_size(max(len(algos), 1) * prod(map(len, values.values())), "methods")
    methods = []
    for algo, *chosen in product(algos or [None], *values.values()):
        plain = (v.tolist() if isinstance(v, np.generic | np.ndarray) else v for v in chosen)
        settings = dict(zip(values, plain, strict=True))
        name = f"{label(algo) if algo else ''} {assignments(settings, label)}".strip()
        methods.append(Method(name or "default", algo or None, settings))
    return methods


def lay_out(
    terms: Terms, targets: Sequence[Target], methods: Sequence[Method], seeds: range
) -> Layout:
    """Each target's jobs by method and seed. An unfinished study has whole seeds first."""
    _check_distinct("method", (method.name for method in methods))
    _check_distinct("target", map(label, targets))
    short = [terms.request(target, methods[0]).name for target in targets]
    names = short if len(set(short)) == len(short) else map(label, targets)
    layout = []
    for name, target in zip(names, targets, strict=True):
        jobs = {}
        with closing(JobMaker(terms, target, methods[0], name)) as maker:
            for method in methods:
                try:
                    jobs[method.name] = maker.job(method)
                except MarlError as error:
                    raise MarlError(f"{name}, {method.name}: {error}") from None
        runs = {(method, seed): seeded(job, seed) for seed in seeds for method, job in jobs.items()}
        layout.append((maker.task, runs))
    return layout


def label(thing: object) -> str:
    """What a target, an algorithm or a player is called in a report."""
    if isinstance(thing, str | PathLike):
        return str(fspath(thing))
    if isinstance(thing, Mapping):
        return ",".join(f"{group}={label(part)}" for group, part in thing.items())
    return getattr(thing, "__name__", type(thing).__name__ if callable(thing) else repr(thing))


def check_size(count: int, what: str) -> None:
    if not 1 <= count <= MOST_RUNS:
        raise MarlError(f"the grid has {count:,} {what}, and a study takes 1 to {MOST_RUNS:,}")


def _check_distinct(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise MarlError(f"the {kind} {name!r} is given twice")
