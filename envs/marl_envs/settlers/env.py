"""`marl/settlers-v0`: the game as a batch of worlds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from marl_envs.batch import Array, Group, Step
from marl_envs.game import Game
from marl_envs.settlers import actions as act
from marl_envs.settlers import bots, log, notation, play, sight
from marl_envs.settlers.arguments import SettlersArguments
from marl_envs.settlers.board import MAX_OFFERS, SEATS
from marl_envs.settlers.features.basic import FEATURE, FEATURES
from marl_envs.settlers.features.building_plans import PLANS
from marl_envs.settlers.features.extra import EXTRA, EXTRAS
from marl_envs.settlers.features.hidden_cards import BELIEFS
from marl_envs.settlers.features.rows import describe_all, describe_basic
from marl_envs.settlers.features.trade import TRADE, TRADES
from marl_envs.settlers.ledger import LEDGER
from marl_envs.settlers.offer_sight import COUNTER_LAYOUT, OFFER_LAYOUT, OFFER_SIGHT
from marl_envs.settlers.position import MAIN, OVER, POSITION, Position
from marl_envs.settlers.records import as_records
from marl_envs.settlers.sight import SIGHT
from marl_envs.settlers.trading import BARGAINING, TALKS, Bargaining, Talks, can_pay

GROUP = "player"


class Settlers(Game[SettlersArguments]):
    accepts = SettlersArguments
    stat_names = play.STAT_NAMES
    turn_based = True
    fps = 3
    levels = "easy", "medium", "hard"  # of the shipped policies
    human_arguments: ClassVar[dict[str, Any]] = {"player_counts": None, "trading": True}

    def __init__(
        self, arguments: SettlersArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        actions, layout = act.ACTIONS, sight.LAYOUT
        if arguments.trading:
            actions, layout = act.TRADING_ACTIONS, layout + OFFER_LAYOUT
        if arguments.counter_offers:
            actions, layout = len(act.NAMES), layout + COUNTER_LAYOUT
        self.action_names, does = tuple(act.NAMES[:actions]), spaces.Discrete(actions)
        sees = spaces.Dict(
            observation=spaces.Box(0, sight.highest(layout), dtype=np.uint8),
            action_mask=spaces.Box(0, 1, (actions,), np.int8),
        )
        agents = [f"{GROUP}_{seat}" for seat in range(arguments.players)]
        self.seat(dict.fromkeys(agents, (sees, does)), [[agent] for agent in agents])
        self.arrays = {
            "positions": np.zeros((worlds, POSITION.itemsize), np.uint8),
            "streams": np.zeros(worlds, np.uint64),
            "log": log.blank(),
        }
        # Only the extra features can tell an offer from a deal, so trading brings them along.
        self._extended = arguments.trading or arguments.extra_features
        if self._extended:
            self.arrays["talks"] = np.zeros((worlds, TALKS.itemsize), np.uint8)
            self.arrays["ledgers"] = np.zeros((worlds, LEDGER.itemsize), np.uint8)
        self._bargains = np.zeros((worlds, BARGAINING.itemsize), np.uint8)
        if arguments.trading:
            self.arrays["bargaining"] = self._bargains
        if arguments.position is not None:
            opening, *_ = self._read(arguments.position, np.random.default_rng(0))
            if opening["phase"] == OVER or opening["turns"] >= arguments.max_turns:
                raise ValueError("position: that game is already over")
        width = FEATURES + (EXTRAS if self._extended else 0) + (TRADES if arguments.trading else 0)
        self._rows = np.zeros((2, width), np.float32)

    @property
    def positions(self) -> Array:
        """Each world's record. `arrays` holds them as plain bytes, which anything can save."""
        return as_records(self.arrays["positions"], POSITION)

    @property
    def talks(self) -> Array:
        """Each world's trade between players. A game without it has blank records."""
        if not self._extended:
            return np.zeros(self.worlds, TALKS)
        return as_records(self.arrays["talks"], TALKS)

    @property
    def bargains(self) -> Array:
        return as_records(self._bargains, BARGAINING)

    @property
    def ledgers(self) -> Array:
        return as_records(self.arrays["ledgers"], LEDGER)

    @property
    def afterstate_arguments(self) -> dict[str, bool]:
        """The arguments with which a game of any other rules offers afterstates like these."""
        if not (self.arguments.afterstates or self.arguments.extra_features):
            return {}
        return {"extra_features" if self._extended else "afterstates": True}

    def begin(self, worlds: Array) -> None:
        streams, given = self.arrays["streams"], self.arguments
        streams[worlds] = self.rng.bit_generator.random_raw(len(worlds))
        if given.position is None:
            players = np.full(len(worlds), given.players)
            if given.player_counts:
                players = self.rng.choice(given.player_counts, len(worlds))
            play.start(self.positions, streams, worlds, players, given.fixed_board)
            if given.random_first_player:
                first = self.rng.integers(players)
                self.positions["turn"][worlds] = self.positions["mover"][worlds] = first
            talks = [np.zeros(1, TALKS)[0], np.zeros(1, BARGAINING)[0]]
        elif given.position.get("deck") is None:  # each game shuffles its own
            for world in worlds:
                self.positions[world], *talks = self._read(given.position, self.rng)
        else:
            self.positions[worlds], *talks = self._read(given.position, self.rng)
        self._open(worlds, *talks)

    def advance(self, worlds: Array) -> None:
        streams, actions = self.arrays["streams"], self.actions[GROUP]
        positions, reward = self.positions, self.arguments.build_reward
        seat, hands = positions[0]["mover"], positions[0]["hand"].copy()
        before = self.arrays["positions"].copy() if self._extended else None
        play.move(positions, streams, worlds, actions, reward, self.now.rewards)
        changes = None
        if before is not None:
            talks, bargains, action = self.talks, self.bargains, actions[0, seat]
            was = as_records(before, POSITION)
            play.follow(was, positions, talks, bargains, self.ledgers, worlds, actions)
            if act.PROPOSES[action]:  # the log holds the terms
                terms = talks[0]["terms"] if action < act.COUNTER else bargains[0]["counters"][seat]
                changes = np.outer(np.arange(SEATS) == seat, terms)
        if worlds[0] == 0:
            changes = positions[0]["hand"] - hands if changes is None else changes
            log.append(self.arrays["log"], seat, actions[0, seat], changes, positions[0])
        self._prompt(worlds)

    def afterstates(self) -> dict[str, Array]:
        if not self.afterstate_arguments:
            return {}
        masks, movers = self.now.masks[GROUP], self.positions["mover"].copy()
        moves = np.count_nonzero(masks)
        if moves > len(self._rows):  # reused, because fresh memory costs more than filling it
            self._rows = np.zeros((moves, self._rows.shape[1]), np.float32)
        # All the rows, since Numba would take a single one for another type, and compile again.
        rows, seen = self._rows, self.now.observations[GROUP]
        basic = as_records(rows[:, :FEATURES], FEATURE)
        if self._extended:
            scratch = np.zeros(3, POSITION), np.zeros(2, PLANS), np.zeros(2, BELIEFS)
            known = _sights(seen), _offers(seen), self.ledgers, self.bargains
            extra = as_records(rows[:, FEATURES : FEATURES + EXTRAS], EXTRA)
            trade = as_records(rows[:, -TRADES:], TRADE)  # left alone, without trading
            describe_all(*known, masks, movers, scratch, basic, extra, trade)
        else:
            describe_basic(_sights(seen), masks, movers, np.zeros(2, POSITION), basic)
        return {GROUP: rows[:moves]}

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        rows, width = len(observations), self.now.observations[GROUP].shape[-1]
        if masks is None or masks.shape != (rows, len(self.action_names)):
            raise ValueError(f"the bot needs masks of shape {(rows, len(self.action_names))}")
        if observations.shape != (rows, width):
            raise ValueError(f"the bot needs observations of shape {(rows, width)}")
        seen = np.ascontiguousarray(observations, np.uint8)
        legal = np.ascontiguousarray(masks, bool)
        chosen = np.zeros(rows, np.int64)
        bots.choose(_sights(seen), _offers(seen), legal, np.zeros(2, POSITION), chosen)
        return chosen

    def observe(self, group: Group, seat: int) -> Array:
        seen: Array = self._views(1)[0, seat]
        return seen

    def state(self) -> Array:
        return self._views(self.worlds).reshape(self.worlds, -1).astype(np.float32)

    def dump_position(self, world: int = 0) -> dict[str, Any]:
        """A world's position, hidden cards included, ready for `json.dumps`."""
        self._require_game(world)
        written = notation.write(self.positions[world])
        return written | notation.write_talks(
            self.positions[world], self.talks[world], self.bargains[world]
        )

    def load_position(self, position: Mapping[str, Any], world: int = 0) -> Step:
        """Starts a world's episode afresh from a position, or says why that is impossible."""
        self._require_game(world)
        self.positions[world], *talks = self._read(position, self.rng)
        now = self.now
        now.rewards[world] = now.terminated[world] = now.truncated[world] = 0
        self._open(np.array([world]), *talks)
        now.first[world], now.done[world] = True, not now.acting[world].any()
        now.afterstates = self.afterstates()
        return now

    def draft_offer(self, give: Mapping[str, int], ask: Mapping[str, int], world: int = 0) -> Step:
        """Lets the mover propose any cards, by playing "offer draft" or "counter draft" next."""
        self._require_game(world)
        p, talks = self.positions[world], self.talks[world]
        countering = p["mover"] != p["turn"] and talks["open"] and self.arguments.counter_offers
        if not self.arguments.trading:
            raise ValueError("an offer needs trading=True")
        if p["phase"] != MAIN or (talks["open"] and not countering) or self.now.done[world]:
            raise ValueError("an offer can be made only after the roll, with nothing else pending")
        if talks["made"] >= MAX_OFFERS and not countering:
            raise ValueError(f"a turn has at most {MAX_OFFERS} offers")
        terms = notation.read_terms(give, ask)
        if not can_pay(p, p["mover"], terms, 1):
            raise ValueError(f"player_{p['mover']} does not hold {dict(give)}")
        draft = self.bargains[world]["draft"] if countering else talks["terms"]
        draft[:] = terms
        self._prompt(np.array([world]))
        self.now.afterstates = self.afterstates()
        return self.now

    def _require_game(self, world: int) -> None:
        if not 0 <= world < self.worlds:
            raise ValueError(f"world={world} is not between 0 and {self.worlds - 1}")
        if not self.positions[world]["players"]:
            raise RuntimeError("no game is under way: call reset()")

    def _read(
        self, position: Mapping[str, Any], rng: np.random.Generator
    ) -> tuple[Position, Talks, Bargaining]:
        (p, talks, bargaining), players = notation.read(position, rng), self.arguments.players
        if p["players"] != players:
            raise ValueError(f"the position has {p['players']} players, but players={players}")
        if talks["made"] and not self.arguments.trading:
            raise ValueError("the position has offers, which need trading=True")
        if bargaining["counters"].any() and not self.arguments.counter_offers:
            raise ValueError("the position has counter-offers, which need counter_offers=True")
        return p, talks, bargaining

    def _open(self, worlds: Array, talks: Talks, bargaining: Bargaining) -> None:
        """Forgets the last game of worlds that have a new position."""
        self.now.observations[GROUP][worlds] = self.now.masks[GROUP][worlds] = 0
        self.now.acting[worlds] = False
        if self._extended:
            self.talks[worlds], self.bargains[worlds] = talks, bargaining
            play.open_ledgers(self.positions, self.ledgers, worlds)
        if worlds[0] == 0:
            self.arrays["log"][:] = log.blank()
        self._prompt(worlds)

    def _views(self, worlds: int) -> Array:
        """What every player of the first `worlds` sees now, in or out of turn."""
        views = np.zeros_like(self.now.observations[GROUP][:worlds])
        self._show_all(np.arange(worlds), views)
        return views

    def _show_all(self, worlds: Array, observations: Array) -> None:
        play.show_all(self.positions, worlds, _sights(observations))
        if self.arguments.trading:
            with _writing_offers(observations) as offers:
                play.show_all_offers(self.positions, self.talks, self.bargains, worlds, offers)

    def _prompt(self, worlds: Array) -> None:
        """Shows each mover their position, or ends the game."""
        now, given, positions = self.now, self.arguments, self.positions
        ended, seen, masks = np.empty_like(worlds), now.observations[GROUP], now.masks[GROUP]
        sights = _sights(seen)
        count = play.prompt(positions, worlds, given.max_turns, sights, masks, now.acting, ended)
        if given.trading:
            with _writing_offers(seen) as offers:
                talks = self.talks, self.bargains
                play.prompt_talks(positions, *talks, worlds, offers, masks, now.acting)
        if count:
            ended, stakes = ended[:count], (given.win_bonus, given.loss_penalty)
            self._show_all(ended, seen)
            outcome = now.rewards, now.terminated, now.truncated, self.stats
            play.conclude(positions, ended, *stakes, *outcome)


def _sights(observations: Array) -> Array:
    return as_records(observations[..., : SIGHT.itemsize], SIGHT)


def _offers(observations: Array) -> Array:
    """A copy of the part of observations that trading adds, with zeros for what they lack."""
    seen = observations[..., SIGHT.itemsize :]
    whole = np.zeros((*seen.shape[:-1], OFFER_SIGHT.itemsize), np.uint8)
    whole[..., : seen.shape[-1]] = seen
    return as_records(whole, OFFER_SIGHT)


@contextmanager
def _writing_offers(observations: Array) -> Iterator[Array]:
    seen = observations[..., SIGHT.itemsize :]
    yield (offers := _offers(observations))
    seen[...] = offers[..., None].view(np.uint8)[..., : seen.shape[-1]]
