"""The base of every group of settings."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


def setting(default: Any, *, chosen: bool = False, needs: str = "", **limits: Any) -> Any:
    """A field of a `Settings` class, with pydantic's `limits` such as `ge` and `le`.

    A `chosen` one gets a value that suits the task, unless the user gives one or a subclass
    declares the field again. `needs` says when it has an effect, as in "rnn or loss=huber".
    """
    return Field(default, json_schema_extra={"chosen": chosen, "needs": needs}, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def chosen(cls) -> set[str]:
        """The names of those whose default depends on the task."""
        return {name for name, _ in cls._marked("chosen")}

    @classmethod
    def without_effect(cls, facts: Mapping[str, Any]) -> dict[str, str]:
        """By name, what each setting needs and `facts` lack."""

        def holds(condition: str) -> bool:
            name, _, value = condition.partition("=")
            return str(facts.get(name)).lower() == value if value else bool(facts.get(name))

        needy = cls._marked("needs")
        return {name: needs for name, needs in needy if not any(map(holds, needs.split(" or ")))}

    @classmethod
    def _marked(cls, key: str) -> Iterator[tuple[str, Any]]:
        for name, field in cls.model_fields.items():
            if isinstance(marks := field.json_schema_extra, dict) and marks.get(key):
                yield name, marks[key]
