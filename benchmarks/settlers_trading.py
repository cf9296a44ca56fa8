"""Teaches Settlers' value networks to trade, and writes each with a residual for it.

python benchmarks/settlers_trading.py RUN [RUN ...] --out FOLDER

A value network rates a deal as if it were certain, and free, and did nothing for the partner. The
residual takes off what that leaves out. An offer is worth making if

    chance * (gain - harm) > cost,  that is, if  gain - (cost / chance + harm) > 0,

where the harm is the partner's gain by their own network, times their part of the threat. All are
in log-odds of winning. Each round plays games in a league, and fits a model of the chance and the
harm to all the talks so far. The residual then learns the bracket from that model. The value
networks stay frozen, so the game without trading is played as before.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from settlers import COUNTER_OFFERS, Trial, network, rate_moves
from torch import Tensor, nn
from torch.nn import functional

from marl.policies.afterstate import AfterstateNet
from marl.policies.saved import SavedPolicy, weights_of
from marl_envs.batch import Array
from marl_envs.settlers import actions as act
from marl_envs.settlers.features.basic import FEATURES
from marl_envs.settlers.features.extra import EXTRAS
from marl_envs.settlers.features.trade import TRADE, TRADES

OFFER_COST = 0.024  # for each opponent who must answer
COUNTER_COST = 0.015  # less, since it goes to a player who has asked to trade
LEAST_CHANCE, LONG_SHOT = 0.15, 4.0  # the price rises this steeply, as the chance falls below that
HIGHEST_PRICE = 1.5
VETO = 50.0  # the price of repeating refused terms, or of a deal with a player about to win
UNTAUGHT = 0.7  # at half of the tables, the fraction of seats that play without the residual
ROUNDS, WORLDS, STEPS = 4, 320, 900
HIDDEN, BATCH, UPDATES = 96, 512, 1500
FIRST = FEATURES + EXTRAS  # of the features that the residual reads


class Sample(NamedTuple):
    features: Array
    agreed: float  # whether it ended in a deal
    harm: float  # if it did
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

        author = self.author
        theirs = self.could_accept | self.counters
        if chosen in self.accepted:
            found = [Sample(self.offer.features, 1, harm(author, chosen, theirs[chosen]))]
        else:
            found = [Sample(self.offer.features, 0, 0)]
        for seat, move in self.could_accept.items():
            # If another accepts too, refusing does not keep the cards from the author.
            avoidable = 0 if self.accepted - {seat} else harm(seat, author, self.offer)
            found.append(Sample(move.features, 1, avoidable))
        for seat, move in self.counters.items():
            done = harm(seat, author, self.deals[seat]) if seat == chosen else 0
            found.append(Sample(move.features, seat == chosen, done, move.forgone))
        for seat, move in self.deals.items():
            found.append(Sample(move.features, 1, harm(author, seat, theirs[seat])))
        return found


def column(features: Tensor, name: str) -> Tensor:
    start, size = TRADE.fields[name][1] // 4, TRADE[name].itemsize // 4
    return features[:, start : start + size].sum(1)


def vetoed(features: Tensor) -> Tensor:
    return column(features, "refused_before") + column(features, "feeds_leader")


class DealModel(nn.Module):
    """Predicts the log-odds that a proposal ends in a deal, the harm, and what is forgone."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(TRADES, HIDDEN), nn.Linear(HIDDEN, 3)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        odds, harm, forgone = self.out(self.hidden(features).relu()).T
        return odds, harm / 10, forgone / 10  # as small as they are

    def loss(self, features: Tensor, agreed: Tensor, harm: Tensor, forgone: Tensor) -> Tensor:
        odds, its_harm, its_forgone = self(features)
        errors = agreed * (its_harm - harm.clamp(max=1)) ** 2 + (its_forgone - forgone) ** 2
        return functional.binary_cross_entropy_with_logits(odds, agreed) + 20 * errors.mean()

    @torch.no_grad()
    def price(self, features: Tensor) -> Tensor:
        odds, harm, forgone = self(features)
        offering, countering = column(features, "offering"), column(features, "countering")
        chance = torch.where(offering + countering > 0, odds.sigmoid(), 1)
        cost = OFFER_COST * offering * column(features, "seated")
        cost += countering * (COUNTER_COST + (1 - chance) * forgone.relu())
        price = cost / chance + harm.relu() + LONG_SHOT * (LEAST_CHANCE - chance).relu()
        return price.clamp(max=HIGHEST_PRICE)


class Residual(nn.Module):
    """The price of a deal. It is zero for other moves, whose features are zero."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(TRADES, HIDDEN), nn.Linear(HIDDEN, 1, bias=False)

    def loss(self, features: Tensor, price: Tensor) -> Tensor:
        """Low prices must be the most exact, because they decide the most."""
        guess = self.out(self.hidden(features).relu() - self.hidden.bias.relu())[:, 0]
        loss: Tensor = ((guess - price).abs() / (price + 0.1)).mean()
        return loss

    @torch.no_grad()
    def added_to(self, net: AfterstateNet) -> AfterstateNet:
        """A copy of `net` that takes this price off its values, with one more unit for the veto."""
        taught = rebuilt(net, (FIRST, TRADES, HIDDEN + 1))
        first = torch.cat([self.hidden.weight, vetoed(torch.eye(TRADES))[None]])
        last = -torch.cat([self.out.weight[0], torch.tensor([VETO])])
        weights = {
            "weight": first.T[None],
            "bias": torch.cat([self.hidden.bias, torch.zeros(1)])[None, None],
            "layers.0.weight": last[None, :, None],
            "layers.0.bias": self.out(self.hidden.bias.relu())[None, None],
        }
        taught.residual.load_state_dict(weights)
        return taught


def rebuilt(net: AfterstateNet, residual: tuple[int, ...] = ()) -> AfterstateNet:
    """The same value network, with a new residual or none."""
    spec = net.spec.model_copy(update={"residual": residual})
    new = AfterstateNet(net.setup._replace(spec=spec))
    kept = {key: value for key, value in net.state_dict().items() if "residual" not in key}
    new.load_state_dict(kept, strict=False)
    return new


@torch.no_grad()
def play_round(
    nets: list[AfterstateNet], model: DealModel, rng: np.random.Generator
) -> tuple[list[Sample], Array]:
    """The samples of a league's games, and the features of some deals that were only legal."""
    seating = rng.integers(len(nets), size=(WORLDS, 4))
    taught = rng.random((WORLDS, 4)) > rng.choice([0, UNTAUGHT], (WORLDS, 1))
    tables = {"player_counts": [2, 3, 4, 4, 4, 4, 4, 4]}
    game = Trial(~taught, int(rng.integers(2**31)), **COUNTER_OFFERS, **tables)
    step, worlds = game.reset(), np.arange(WORLDS)
    boldness = rng.uniform(0.3, 1, (WORLDS, 4))  # explores proposals by lowering their price
    chances, talks = np.zeros((WORLDS, 4)), dict[int, Talk]()
    samples, legal = list[Sample](), list[Array]()
    for _ in range(STEPS):
        movers, values = step.acting.argmax(1), rate_moves(game, nets, seating)
        where, moves = np.isfinite(values).nonzero()
        features = step.afterstates["player"][:, FIRST:]
        deals = np.flatnonzero(features.any(1))
        rows, at = torch.from_numpy(features[deals]), (where[deals], movers[where[deals]])
        prices = model.price(rows).numpy() * np.where(act.PROPOSES[moves[deals]], boldness[at], 1)
        prices += VETO * vetoed(rows).numpy()
        scores, plain = values.copy(), values.copy()
        scores[where[deals], moves[deals]] -= np.where(taught[at], prices, 0)
        plain[where[deals], moves[deals]] = -np.inf
        actions, best = scores.argmax(1), plain.max(1)
        chances[step.first] = np.arange(4) < game.positions["players"][step.first, None]
        chances[step.first] /= 4
        chances[worlds, movers] = 1e-6 + torch.from_numpy(best).sigmoid().numpy()
        legal.append(features[rng.choice(deals, len(deals) // 25)])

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


def fit(learner: DealModel | Residual, columns: list[Tensor], updates: int) -> None:
    optimizer = torch.optim.AdamW(learner.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, updates)
    for _ in range(updates):
        rows = torch.randint(len(columns[0]), (BATCH,))
        optimizer.zero_grad()
        learner.loss(*(values[rows] for values in columns)).backward()
        optimizer.step()
        schedule.step()


def learn_deals(nets: list[AfterstateNet], rng: np.random.Generator) -> tuple[DealModel, Tensor]:
    """The model, and the features of deals on which to ask it."""
    model, samples, deals = DealModel(), list[Sample](), list[Array]()
    for number in range(1, ROUNDS + 1):
        played, legal = play_round(nets, model, rng)
        samples, deals = samples + played, [*deals, legal]
        columns = [torch.from_numpy(np.array(x, np.float32)) for x in zip(*samples, strict=True)]
        fit(model, columns, UPDATES)
        print(f"Round {number}: {len(played):,} samples", flush=True)
    return model, torch.cat([columns[0], *map(torch.from_numpy, deals)])


def write(runs: list[str], out: Path, model: DealModel, deals: Tensor) -> None:
    deals, residual = deals[vetoed(deals) == 0], Residual()
    fit(residual, [deals, model.price(deals)], 4 * UPDATES)
    for run in runs:
        policy = SavedPolicy.load(weights_of(run))
        policy.nets["player"] = residual.added_to(policy.nets["player"])
        policy.env_args.pop("player_counts", None)  # a level plays at the table that is asked for
        policy.save(out / weights_of(run).name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(given.seed)
    league = [rebuilt(network(run)) for run in given.runs]
    write(given.runs, given.out, *learn_deals(league, np.random.default_rng(given.seed)))
