"""The keyword arguments of `marl/settlers-v0`."""

import json
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from marl_envs.game import Arguments
from marl_envs.settlers.board import SEATS


class SettlersArguments(Arguments):
    players: int = Field(4, ge=2, le=SEATS)
    fixed_board: bool = False
    random_first_player: bool = False
    max_turns: int = Field(1000, ge=1, le=1_000_000)
    build_reward: float = Field(0.0, ge=0, le=1e6)
    win_bonus: float = Field(1.0, ge=0, le=1e6)
    loss_penalty: float = Field(0.0, ge=0, le=1e6)
    afterstates: bool = False
    position: dict[str, Any] | None = None
    trading: bool = False
    counter_offers: bool = False
    extra_features: bool = False
    player_counts: tuple[int, ...] | None = Field(None, min_length=1)

    @field_validator("position", mode="before")
    @classmethod
    def _read_file(cls, position: Any) -> Any:
        if not isinstance(position, str | PathLike):
            return position
        try:
            return json.loads(Path(position).expanduser().read_bytes())
        except OSError as error:
            raise ValueError(f"cannot read that file: {error.strerror}") from None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.player_counts and self.position:
            raise ValueError("a position fixes the players, so leave out player_counts")
        if self.random_first_player and self.position:
            raise ValueError("a position fixes the turn, so leave out random_first_player")
        if self.counter_offers and not self.trading:
            raise ValueError("counter_offers needs trading=True")
        if not all(2 <= count <= self.players for count in self.player_counts or ()):
            raise ValueError(f"player_counts must lie between 2 and players={self.players}")
        return self
