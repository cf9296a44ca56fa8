"""Teaches Settlers' value networks to trade, and writes each with a residual for it.

python benchmarks/settlers_trading.py RUN [RUN ...] --out FOLDER

A value network rates a deal as if it were certain, and free, and did nothing for the partner. The
residual takes off what that leaves out. An offer is worth making if

    chance * (gain - harm) > cost,  that is, if  gain - (cost / chance + harm) > 0,

where the harm is the partner's gain by their own network, times their part of the threat. All are
in log-odds of winning. Each round plays games in a league, and fits the bracket to all the talks so
far. The value networks stay frozen, so the game without trading is played as before.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from marl.networks.afterstate import AfterstateNet
from settlers import COUNTER_OFFERS, ID, rate_moves
from torch import Tensor, nn

from marl.policies.saved import SavedPolicy, weights_of
from marl_envs import make_batch
from marl_envs.batch import Array
from marl_envs.settlers import actions as act
from marl_envs.settlers.env import Settlers
from marl_envs.settlers.features.basic import FEATURES
from marl_envs.settlers.features.extra import EXTRAS
from marl_envs.settlers.features.trade import TRADE, TRADES

COST = 0.03  # of each answer that a proposal asks for
HARM = 1.0  # the weight of the partner's gain
LEAST_CHANCE = 0.02  # keeps the price of a hopeless offer finite
VETO = 50.0  # the price of repeating refused terms, or of a deal with a player about to win
UNTAUGHT = 0.3  # the fraction of the league's seats that play without the residual
ROUNDS, WORLDS, STEPS = 5, 512, 900
HIDDEN, BATCH, UPDATES = 96, 1024, 1500
FIRST = FEATURES + EXTRAS  # of the features that the residual reads


class Sample(NamedTuple):
    features: Array
    agreed: float  # whether it ended in a deal
    cost: float  # in answers asked for
    harm: float
    forgone: float = 0.0  # the acceptance that a counter-offer gave up


class Move(NamedTuple):
    features: Array
    gain: float  # for its player, over their best move that makes no deal
    forgone: float = 0.0


@dataclass
class Talk:
    """One offer and its answers, by seat."""

    author: int
    offer: Move
    could_accept: dict[int, Move] = field(default_factory=dict)
    accepted: set[int] = field(default_factory=set)
    counters: dict[int, Move] = field(default_factory=dict)
    deals: dict[int, Move] = field(default_factory=dict)  # those that the author could choose

    def samples(self, chosen: int | None, chances: Array) -> list[Sample]:
        def harm(victim: int, partner: int, move: Move) -> float:
            threat = chances[partner] / (chances.sum() - chances[victim])
            return float(threat * max(move.gain, 0))

        author, answers = self.author, np.count_nonzero(chances) - 1
        theirs = self.could_accept | self.counters
        if chosen in self.accepted:
            found = [Sample(self.offer.features, 1, answers, harm(author, chosen, theirs[chosen]))]
        else:
            found = [Sample(self.offer.features, 0, answers, 0)]
        for seat, move in self.could_accept.items():
            # If another accepts too, refusing does not keep the cards from the author.
            avoidable = 0 if self.accepted - {seat} else harm(seat, author, self.offer)
            found.append(Sample(move.features, 1, 0, avoidable))
        for seat, move in self.counters.items():
            done = harm(seat, author, self.deals[seat]) if seat == chosen else 0
            found.append(Sample(move.features, seat == chosen, 1, done, move.forgone))
        for seat, move in self.deals.items():
            found.append(Sample(move.features, 1, 0, harm(author, seat, theirs[seat])))
        return found


class Price(nn.Module):
    """What is taken off a deal's value. It is zero for other moves, whose features are zero."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(TRADES, HIDDEN), nn.Linear(HIDDEN, 1, bias=False)
        nn.init.zeros_(self.out.weight)
        vetoes = np.zeros(1, TRADE)
        vetoes["refused_before"] = vetoes["feeds_leader"] = 1
        self.vetoes = torch.from_numpy(vetoes.view(np.float32))

    def forward(self, features: Tensor) -> Tensor:
        price: Tensor = self.out(self.hidden(features).relu() - self.hidden.bias.relu())
        return price[:, 0]

    @torch.no_grad()
    def added_to(self, net: AfterstateNet) -> AfterstateNet:
        """A copy of `net` with the opposite of this as its residual, and one unit for the veto."""
        spec = net.spec.model_copy(update={"residual": (FIRST, TRADES, HIDDEN + 1)})
        taught = AfterstateNet(net.group, spec, net.classes)
        weights = {
            "weight": torch.cat([self.hidden.weight, self.vetoes[None]]).T[None],
            "bias": torch.cat([self.hidden.bias, torch.zeros(1)])[None, None],
            "layers.0.weight": -torch.cat([self.out.weight[0], torch.tensor([VETO])])[
                None, :, None
            ],
            "layers.0.bias": self.out(self.hidden.bias.relu())[None, None],
        }
        taught.load_state_dict(net.state_dict() | {f"residual.{k}": v for k, v in weights.items()})
        return taught


def without_residual(net: AfterstateNet) -> AfterstateNet:
    plain = AfterstateNet(net.group, net.spec.model_copy(update={"residual": ()}), net.classes)
    plain.load_state_dict({key: net.state_dict()[key] for key in plain.state_dict()})
    return plain


@torch.no_grad()
def play_round(
    nets: list[AfterstateNet], price: Price, rng: np.random.Generator
) -> tuple[list[Sample], Array]:
    """The samples of a league's games, and the features of some deals that were only legal."""
    tables = {"player_counts": [2, 3, 4, 4, 4, 4], "extra_features": True}
    game = make_batch(ID, WORLDS, seed=int(rng.integers(2**31)), **COUNTER_OFFERS, **tables)
    assert isinstance(game, Settlers)
    step, worlds = game.reset(), np.arange(WORLDS)
    seating = rng.integers(len(nets), size=(WORLDS, 4))
    taught = rng.random((WORLDS, 4)) > rng.choice([0, 2 * UNTAUGHT], (WORLDS, 1))
    boldness = rng.uniform(0.3, 1, (WORLDS, 4))  # explores proposals by lowering their price
    chances, talks = np.zeros((WORLDS, 4)), dict[int, Talk]()
    samples, legal = list[Sample](), list[Array]()
    for _ in range(STEPS):
        movers, values = step.acting.argmax(1), rate_moves(game, nets, seating)
        where, moves = np.isfinite(values).nonzero()
        features = step.afterstates["player"][:, FIRST:]
        deals = np.flatnonzero(features.any(1))
        rows, at = torch.from_numpy(features[deals]), (where[deals], movers[where[deals]])
        prices = price(rows).numpy() * np.where(act.PROPOSES[moves[deals]], boldness[at], 1)
        prices += VETO * (rows @ price.vetoes).numpy()
        scores, plain = values.copy(), values.copy()
        scores[where[deals], moves[deals]] -= np.where(taught[at], prices, 0)
        scores[~taught[worlds, movers], act.COUNTER :] = plain[where[deals], moves[deals]] = -np.inf
        actions, best = scores.argmax(1), plain.max(1)
        chances[step.first] = np.arange(4) < game.positions["players"][step.first, None]
        chances[step.first] /= 4
        chances[worlds, movers] = 1e-6 + torch.from_numpy(best).sigmoid().numpy()
        legal.append(features[rng.choice(deals, len(deals) // 20)])

        row_of = np.zeros(values.shape, int)
        row_of[where, moves] = np.arange(len(where))
        chosen: dict[int, int] = {}
        for world in np.flatnonzero(actions >= act.OFFER).tolist():
            seat, action, players = movers[world], actions[world], game.positions[world]["players"]
            options = {
                move: Move(features[row_of[world, move]].copy(), values[world, move] - best[world])
                for move in (action, act.ACCEPT, *range(act.DEAL, act.WITHDRAW))
                if values[world, move] > -np.inf
            }
            if action < act.ACCEPT:
                talks[world] = Talk(seat, options[action])
            elif act.DEAL <= action <= act.WITHDRAW:
                partners = {m: (seat + 1 + m - act.DEAL) % players for m in options}
                talks[world].deals = {partners[m]: options[m] for m in options if m != act.WITHDRAW}
                if action != act.WITHDRAW:
                    chosen[world] = partners[action]
            else:
                forgone = max(0, scores[world, act.ACCEPT] - best[world])
                _note_answer(talks[world], seat, action, options, forgone)
        step = game.step({"player": np.tile(actions[:, None], 4)})
        still_open = game.talks["open"]
        for world in [world for world in talks if not still_open[world]]:
            samples += talks.pop(world).samples(chosen.get(world), chances[world])
    return samples, np.concatenate(legal)


def _note_answer(
    talk: Talk, seat: int, action: int, options: dict[int, Move], forgone: float
) -> None:
    if act.ACCEPT in options:
        talk.could_accept[seat] = options[act.ACCEPT]
    if action == act.ACCEPT:
        talk.accepted.add(seat)
    elif action >= act.COUNTER:
        talk.counters[seat] = options[action]._replace(forgone=forgone)


def fit(price: Price, samples: list[Sample], legal: Array, cost: float) -> None:
    """The expected loss is least where `price = (cost + chance * harm) / chance`."""
    columns = (np.array(column, np.float32) for column in zip(*samples, strict=True))
    features, agreed, answers, harm, forgone = map(torch.from_numpy, columns)
    weight = agreed + LEAST_CHANCE
    owed = cost * answers + HARM * harm + (1 - agreed) * forgone
    untried, proposes = torch.from_numpy(legal), legal.view(TRADE)[:, 0]
    least = cost * torch.from_numpy(proposes["offering"] + proposes["countering"])
    optimizer = torch.optim.AdamW(price.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, UPDATES)
    for _ in range(UPDATES):
        rows, others = torch.randint(len(owed), (BATCH,)), torch.randint(len(least), (BATCH // 4,))
        prices = price(features[rows])
        loss = (weight[rows] * prices**2 / 2 - owed[rows] * prices).mean()
        loss += (least[others] - price(untried[others])).relu().square().mean()  # nothing is free
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def main(runs: list[str], out: Path, cost: float, seed: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, price = np.random.default_rng(seed), Price()
    policies = [SavedPolicy.load(weights_of(run)) for run in runs]
    nets = [without_residual(policy.nets["player"]) for policy in policies]
    samples, legal = list[Sample](), list[Array]()
    for number in range(ROUNDS):
        played, seen = play_round(nets, price, rng)
        # The first round has no residual, and its flood of offers would drown the later ones.
        samples, legal = (samples + played, [*legal, seen]) if number > 1 else (played, [seen])
        fit(price, samples, np.concatenate(legal), cost)
        print(f"Round {number + 1}: {len(played):,} samples", flush=True)
    for run, policy, net in zip(runs, policies, nets, strict=True):
        policy.nets["player"] = price.added_to(net)
        policy.save(out / weights_of(run).name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cost", type=float, default=COST)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
