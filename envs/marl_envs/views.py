"""A batch of one world, as a PettingZoo ParallelEnv or AECEnv."""

import secrets
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space, logger, spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from marl_envs.batch import Array, Batch, Step

if TYPE_CHECKING:
    from marl_envs.drawing.window import Window

RENDER_MODES = ["human", "rgb_array"]


class _View:
    """What the two PettingZoo forms have in common. `game` is the batch behind them."""

    def __init__(self, game: Batch, name: str, render_mode: str | None = None) -> None:
        if render_mode not in (None, *RENDER_MODES):
            raise ValueError(f"render_mode={render_mode!r} is not one of {RENDER_MODES}")
        self.game, self.render_mode = game, render_mode
        self.np_random = np.random.default_rng()  # for wrappers, such as SuperSuit's frame_skip
        self._begun = self._copied = False
        self.metadata = {
            "name": name,
            "render_modes": RENDER_MODES,
            "render_fps": game.fps,
            "is_parallelizable": not game.turn_based,
        }
        if game.teams_declared:
            self.metadata["teams"] = [list(team) for team in game.teams]
        if layouts := {g.name: g.layout for g in game.groups if g.layout}:
            self.metadata["entities"] = {
                name: [part.model_dump(exclude_defaults=True) for part in layout]
                for name, layout in layouts.items()
            }
        self.possible_agents = game.agents
        self.agents: list[str] = []
        self._seats = {a: (g, seat) for g in game.groups for seat, a in enumerate(g.agents)}
        self.observation_spaces = {a: g.observation_space for a, (g, _) in self._seats.items()}
        # A copy each, so that seeding one agent's sampler leaves the others' alone.
        self.action_spaces = {a: deepcopy(g.action_space) for a, (g, _) in self._seats.items()}
        self.state_space = spaces.Box(-np.inf, np.inf, game.state().shape[1:], np.float32)
        self._window: Window | None = None

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def observe(self, agent: str) -> Any:
        group, seat = self._seats[agent]
        seen, now = self.game.observe(group, seat), self.game.now
        if group.name not in now.masks:
            return seen
        legal = now.masks[group.name][0, seat] & now.acting[0, group.slots][seat]
        return {"observation": seen, "action_mask": legal.astype(np.int8)}

    def state(self) -> Array:
        state: Array = self.game.state()[0]
        return state

    def render(self) -> Array | None:
        if self.render_mode == "rgb_array":
            return self.game.frame()
        if self.render_mode is None:
            logger.warn("render() does nothing unless the environment has a render_mode")
            return None
        from marl_envs.drawing.picture import PictureScene
        from marl_envs.drawing.window import Window

        if not self._window:
            scene = self.game.scene() or PictureScene(self.game.frame)
            self._window = Window(scene, str(self.metadata["name"]))
        self._window.show(self.game.fps)
        return None

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _copied=True)

    def _begin(self, seed: int | None) -> Step:
        """A copy finishes the episode that it was made in, and then goes its own way.

        Vector wrappers make their worlds by pickling one, and those must not all be alike.
        """
        if seed is None and self._copied:
            seed = secrets.randbits(64)
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self._begun, self._copied = True, False
        return self.game.reset(seed)

    def _move(self, actions: dict[str, Any]) -> Step:
        if self.game.now.done[0]:
            raise RuntimeError("no episode is under way: call reset()")
        batched = {
            group.name: np.zeros((1, group.size, *(group.action_space.shape or ())))
            for group in self.game.groups
        }
        for agent, action in actions.items():
            group, seat = self._seats[agent]
            given, space = np.asarray(action), group.action_space
            if given.dtype.kind not in "biuf" or given.size != batched[group.name][0, seat].size:
                raise ValueError(f"{agent} needs an action in {space}, not {action!r}")
            batched[group.name][0, seat] = given.reshape(space.shape or ())
        step = self.game.step(batched)
        if self.render_mode == "human":
            self.render()
        return step

    def _by_agent(self, array: Array) -> dict[str, Any]:
        values = dict(zip(self.possible_agents, array[0].tolist(), strict=True))
        return {agent: values[agent] for agent in self.agents}

    def _infos(self, step: Step) -> dict[str, dict[str, Any]]:
        infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}
        for agent, info in infos.items():
            group, seat = self._seats[agent]
            slot = group.slots.start + seat
            info |= {name: float(values[0, slot]) for name, values in step.info.items()}
            if step.shaping is not None:
                info["shaping"] = float(step.shaping[0, slot])
            if step.terminated[0, slot] or step.truncated[0, slot]:
                stats = {name: float(values[0, slot]) for name, values in step.stats.items()}
                info["stats"] = {name: v for name, v in stats.items() if not np.isnan(v)}
            elif step.acting[0, slot] and group.name in step.afterstates:
                info["afterstates"] = step.afterstates[group.name].copy()
        return infos


class ParallelView(_View, ParallelEnv[str, Any, Any]):
    def __init__(self, game: Batch, name: str, render_mode: str | None = None) -> None:
        if game.turn_based:
            raise ValueError(f"{name} is turn-based, so it has only an AEC form")
        super().__init__(game, name, render_mode)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        step = self._begin(seed)
        self.agents = list(self.possible_agents)
        return {agent: self.observe(agent) for agent in self.agents}, self._infos(step)

    def step(self, actions: dict[str, Any]) -> Any:
        if self._begun and not self.agents and not actions:  # SuperSuit's black_death does this
            return {}, {}, {}, {}, {}
        step = self._move({agent: actions.get(agent) for agent in self.agents})
        observations = {agent: self.observe(agent) for agent in self.agents}
        outcome = map(self._by_agent, (step.rewards, step.terminated, step.truncated))
        result = observations, *outcome, self._infos(step)
        self.agents = [agent for agent, acting in self._by_agent(step.acting).items() if acting]
        return result


class TurnView(_View, AECEnv[str, Any, Any]):
    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self.agents = list(self.possible_agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._skip_agent_selection = None
        self._receive(self._begin(seed))

    def step(self, action: Any) -> None:
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        step = self._move({mover: action})
        self._cumulative_rewards[mover] = 0.0
        self._receive(step)

    def _receive(self, step: Step) -> None:
        self.rewards = self._by_agent(step.rewards)
        self.terminations = self._by_agent(step.terminated)
        self.truncations = self._by_agent(step.truncated)
        self.infos = self._infos(step)
        self.agent_selection = self.possible_agents[int(step.acting[0].argmax())]
        self._accumulate_rewards()
        self._deads_step_first()


def aec_view(game: Batch, name: str, render_mode: str | None = None) -> AECEnv[str, Any, Any]:
    if game.turn_based:
        return OrderEnforcingWrapper(TurnView(game, name, render_mode))
    return parallel_to_aec(ParallelView(game, name, render_mode))
