"""Teams: the declared ones, or those that rewards show in random play."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from marl._utils.errors import EnvError, unknown
from marl_envs.batch import Array, Batch, Group

Teams = list[list[str]]

TOGETHER = 0.7  # the correlation of two teammates' changes in reward
IN_STEP = 0.62  # or the share of those changes that go the same way; chance gives half at most
OPPOSED = -0.2  # in a zero-sum game of six, the correlation is this
SURE = 2.7  # standard errors


def declared_teams(declared: Any, names: Mapping[Hashable, str]) -> Teams:
    """From `metadata["teams"]`. An agent that it leaves out plays alone."""
    teams = list(declared.values() if isinstance(declared, Mapping) else declared)
    if not all(isinstance(team, list | tuple | set) for team in teams):
        raise EnvError('metadata["teams"] must hold a list for each team, like [["a", "b"], ["c"]]')
    members = [agent for team in teams for agent in team]
    for agent in members:
        if agent not in names:
            raise EnvError(unknown('agent in metadata["teams"]:', agent, names.values()))
    alone = [[name] for agent, name in names.items() if agent not in members]
    return [[names[agent] for agent in team] for team in teams] + alone


def teams_by_name(groups: Sequence[Group]) -> Teams:
    """Each group is a team, or each agent if there is one group."""
    if len(groups) == 1:
        return [[agent] for agent in groups[0].agents]
    return [list(group.agents) for group in groups]


def inferred_teams(
    episodes: Sequence[Array], batch: Batch, cooperative: bool
) -> tuple[Teams, bool]:
    """The teams, and whether any rewards are opposed, from each episode's rewards `[step, slot]`.

    Where rewards say nothing, names decide, unless the API is meant for a `cooperative` task.
    """
    (linked, opposed), groups = _relations(episodes, batch.turn_based), batch.groups
    for slots in [slice(None)] if cooperative else [g.slots for g in groups if len(groups) > 1]:
        linked[slots, slots] |= opposed[slots, slots].mean() < 0.1
    labels, agents = np.arange(len(linked)), np.array(batch.agents)
    for slot, teammates in enumerate(linked):
        labels[np.isin(labels, labels[teammates])] = labels[slot]
    teams = [agents[labels == team].tolist() for team in dict.fromkeys(labels.tolist())]
    return teams, len(teams) > 1 and bool(opposed.any())


def _relations(episodes: Sequence[Array], turn_based: bool) -> tuple[Array, Array]:
    """Which pairs are paid together, and which are opposed. The last episode is unfinished."""
    agents = episodes[0].shape[1]
    returns = np.array([rewards.sum(0) for rewards in episodes[:-1]]).reshape(-1, agents)
    episodes = [rewards for rewards in episodes if len(rewards)] or [np.zeros((1, agents))]
    if turn_based:  # an agent is paid only on its own turn, so take several rounds as one
        episodes = [np.add.reduceat(r, range(0, len(r), 4 * agents)) for r in episodes]
    every = np.concatenate(episodes)
    # Rewards that follow positions drift, and two that drift look related. Their second
    # differences do not.
    changes = np.concatenate([np.diff(rewards, 2, axis=0) for rewards in episodes])
    if 2 * len(changes) < len(every):  # so short that the changes lie between episodes
        changes = np.diff(every, axis=0)
    # The more pairs there are, the more it takes to rule out chance.
    sure = SURE + np.sqrt(2 * np.log(agents - 1))

    correlation, signs = _correlation(changes), np.sign(changes)
    both = np.abs(signs).T @ np.abs(signs)
    either = both.diagonal() + both.diagonal()[:, None] - both
    alike = (both + signs.T @ signs) / 2
    together = (alike >= IN_STEP * either) & (2 * alike - either > sure * np.sqrt(either))
    together |= (correlation >= TOGETHER) & (both > sure**2)
    together |= not np.ptp(returns if len(returns) else every, axis=1).any()

    opposed = _negative(correlation, len(changes) / 2, sure) & (_correlation(every) <= OPPOSED)
    opposed |= _negative(_correlation(returns), len(returns), sure)
    # However rare it is, one's gain may always have come with another's loss.
    events = np.sign(every - np.median(every, 0))
    coinciding = np.abs(events).T @ np.abs(events)
    opposed |= (coinciding > 0) & (events.T @ events == -coinciding)
    return together & ~opposed, opposed


def describe_teams(teams: Sequence[Sequence[str]]) -> str:
    if len(teams) > 2 and all(len(team) == 1 for team in teams):
        return f"each of the {len(teams)} agents for itself"
    if len(teams) == 1:
        return f"{few(teams[0])} together" if len(teams[0]) > 1 else teams[0][0]
    return few([few(team) for team in teams], " against ")


def few(names: Sequence[str], between: str = ", ") -> str:
    """The names in a row or, if they are many, the first and the last."""
    if len(names) <= 6:
        return between.join(names)
    return f"{between.join([names[0], '...', names[-1]])} ({len(names)} in all)"


def _correlation(samples: Array) -> Array:
    """Pearson's, between columns. It is 0 for a column that never changes."""
    centred = samples - samples.sum(0) / max(len(samples), 1)
    lengths = np.linalg.norm(centred, axis=0)
    scaled = centred / np.where(lengths > 1e-9, lengths, np.inf)
    return np.asarray(scaled.T @ scaled)


def _negative(correlation: Array, samples: float, standard_errors: float) -> Array:
    fisher = np.arctanh(correlation.clip(-0.9999, 0)) * np.sqrt(max(samples - 3, 0))
    return np.asarray((correlation <= OPPOSED) & (fisher < -standard_errors))
