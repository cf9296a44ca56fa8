"""A user's callbacks, which hear of each evaluation and may steer the run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from marl._utils.errors import MarlError, unknown
from marl.storage.folder import Row

Callback = Callable[[Row], Mapping[str, Any] | None]
Callbacks = Callback | Iterable[Callback] | None
FORMS = 'None, {"stop": True} or {"env_args": {...}}'


@dataclass
class Orders:
    """What the callbacks asked for."""

    stop: bool = False
    env_args: dict[str, Any] = field(default_factory=dict)


def as_list(callbacks: Callbacks) -> list[Callback]:
    if callbacks is None:
        return []
    given = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, given)):
        raise MarlError(f"callbacks={callbacks!r} should be functions that take a dict of metrics")
    return given


def call(callbacks: Iterable[Callback], metrics: Row) -> Orders:
    """Each gets its own copy of `metrics`."""
    orders = Orders()
    for callback in callbacks:
        if (answer := callback(dict(metrics))) is None:
            continue
        name = getattr(callback, "__name__", type(callback).__name__)
        if not isinstance(answer, Mapping) or not isinstance(answer.get("env_args", {}), Mapping):
            raise MarlError(
                f"the callback {name} returned {answer!r:.80}: it should return {FORMS}"
            )
        for key in answer.keys() - vars(orders).keys():
            raise unknown(f"key from the callback {name}:", key, vars(orders))
        orders.stop |= bool(answer.get("stop"))
        orders.env_args |= answer.get("env_args", {})
    return orders
