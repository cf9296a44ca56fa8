"""The base of every group of settings, and the rules that choose what the user leaves unset."""

from collections.abc import Callable, Mapping
from inspect import get_annotations
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from marl._utils.errors import MarlError

Values = dict[str, Any]  # by the name of a setting
Rule = TypeVar("Rule", bound=Callable[..., Values])


def setting(default: Any, **limits: Any) -> Any:
    """A field of a `Settings` class, with pydantic's `limits` such as `ge` and `le`."""
    if "needs" in limits:
        raise MarlError("setting() no longer takes needs=: leave it out")
    return Field(default, **limits)


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Marks a method `(self, facts)` of a `Settings` class that chooses the settings `names`.

    It returns their values, or {} where it does not apply, and its docstring is the reason.
    `self` holds the final value of every other setting. Of two rules, the later one wins.
    """

    def mark(method: Rule) -> Rule:
        vars(method)["chooses"] = frozenset(names)
        return method

    return mark


class Choice(NamedTuple):
    """The value of a setting that the user left unset, and the rule that chose it."""

    value: Any
    rule: str = "usual"
    reason: str = "No rule calls for another value."


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def rules(cls) -> list[tuple[Callable[..., Values], frozenset[str]]]:
        """In order, each with the settings that it chooses, less those declared again since."""
        found: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            declared = set(get_annotations(base))
            found = {key: (method, names - declared) for key, (method, names) in found.items()}
            found |= {k: (m, m.chooses) for k, m in vars(base).items() if hasattr(m, "chooses")}
        return list(found.values())

    @classmethod
    def chosen(cls) -> list[str]:
        """The names of those that a rule may choose."""
        return [name for name in cls.model_fields if any(name in own for _, own in cls.rules())]

    @classmethod
    def choose(cls, given: Mapping[str, Any], facts: Any) -> dict[str, Choice]:
        """A value for each of `chosen()` that is not `given`."""
        usual = {n: Choice(cls.model_fields[n].default) for n in cls.chosen() if n not in given}
        found = usual
        # A rule may read what another chooses, so they run until nothing changes.
        for _ in range(len(usual) + 1):
            values = dict(cls(**given, **{name: choice.value for name, choice in found.items()}))
            settings = cls.model_construct(set(given), **values)  # which knows what was given
            before, found = found, dict(usual)
            for method, names in cls.rules():
                values, reason = method(settings, facts), " ".join((method.__doc__ or "").split())
                for name in values.keys() - vars(method)["chooses"]:
                    raise MarlError(f"{method.__qualname__} chooses {name!r}: add it to its @rule")
                for name in values.keys() & names & usual.keys():
                    found[name] = Choice(values[name], method.__name__, reason)
            if found == before:
                return found
        raise MarlError(f"a rule of {cls.__qualname__} reads a setting that it chooses")
