"""What a release promises to keep. Lines may be added to the list, and never removed."""

import inspect
import re
from pathlib import Path

import typer

import marl
import marl_envs
from marl import learners
from marl.algorithms import ALGORITHMS, ALIASES, find
from marl.cli import reference
from marl.cli.app import app
from marl.config.check import check
from marl.networks.distribution import Distribution
from marl.networks.head import Head
from marl.networks.policies import EncoderPolicy, QNetwork, StochasticActor
from marl.studies.ratings import rate
from marl.studies.study import Study
from marl.studies.tuning import Tuning
from marl_envs.catalog import CATALOG

ROOT = Path(__file__).parents[1]
UNCALLED = {"Chance", "Group", "Inputs", "Minibatch", "Schedule", "Setup"}  # users are given these
MEMBERS = {  # that docs/extending.md and docs/simulators.md describe
    learners.Learner: "Settings needs search_space explore rate progress make_optimizer minimize "
    "make_target move_targets log metrics",
    learners.OffPolicyLearner: "update td_loss fit",
    learners.OnPolicyLearner: "update value",
    learners.Minibatch: "inputs next_inputs actions extra state next_state of afterstates",
    learners.Inputs: "if_acting",
    learners.Critic: "forward of_own_action",
    learners.JointInputs: "now next",
    learners.Network: "Settings state_size forward",
    learners.Noise: "draw",
    learners.Normaliser: "calibrate settle",
    learners.ReturnScale: "update normalise restore",
    EncoderPolicy: "forward step actor_modules actor_features",
    QNetwork: "taken legal",
    StochasticActor: "distribution",
    Distribution: "sample log_prob entropy kl reparameterised",
    Head: "vector greedy expected gumbel relaxed",
    marl_envs.Batch: "seat bot",
    marl_envs.Game: "begin advance parallel_env aec_env",
}


def arguments(path, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        positional = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        yield f"{path}({parameter.name})" + f" at {place}" * positional


def documented(section):
    """`(thing, name)` for each name in a table of the reference."""
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|(.*?)\|(.*?)\|", page.split(f"## {section}")[1].split("## ")[0], re.M)
    thing = None
    for first, names in rows[2:]:
        thing = first.strip(" `") or thing
        yield from ((thing, name) for name in re.findall(r"`(\w+)", names))


def members():
    """`(object, name)` for each attribute and method that the reference lists."""
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for entry in page.split("## Objects")[1].split("\n## ")[0].split("### ")[1:]:
        yield from ((entry.split()[0], name) for name in re.findall(r"^- `(\w+)", entry, re.M))
    for name in ("action_names", "dump_position", "load_position", "draft_offer"):  # in Settlers
        yield "Batch", name


def public():
    for package in (marl, marl_envs, learners):
        for name in package.__all__:
            yield (path := f"{package.__name__}.{name}")
            thing = getattr(package, name)
            if name not in UNCALLED and not name.endswith(("Error", "Settings")):
                yield from arguments(path, thing)
    for kind, names in MEMBERS.items():
        for name in names.split():
            yield (path := f"{kind.__name__}.{name}")
            if callable(member := getattr(kind, name)) and name != "Settings":
                yield from arguments(path, member)
    yield from (f"marl.algorithms.{find(name).__name__}" for name in ALGORITHMS)

    batch = marl_envs.make_batch("marl/settlers-v0")
    objects = {"Batch": batch, "Group": batch.groups[0], "Step": batch.reset()}
    objects |= {
        "Run": marl.open_run(ROOT / "tests/fixtures/format-1/tag"),
        "Scenario": marl.Scenario,
        "Study": Study,
        "Tuning": Tuning,
        "Policy": marl.load("marl/tag-v0"),
    }
    for thing, name in members():
        yield f"{thing}.{name}"
        if name in getattr(objects[thing], "__annotations__", ()):  # a field of a class
            continue
        if callable(attribute := getattr(objects[thing], name)):
            yield from arguments(f"{thing}.{name}", attribute)
    yield from (f"marl {command} --json: {key}" for command, key in documented("JSON"))

    for name, command in typer.main.get_command(app).commands.items():
        yield f"marl {name}"
        flags = (flag for parameter in command.params for flag in parameter.opts)
        yield from (f"marl {name} {flag}" for flag in flags if flag[0] == "-")
    yield from (f"algo {name}" for name in (*ALGORITHMS, *ALIASES))
    for kind in reference.kinds():
        yield from (f"setting {entry.name}" for entry in reference.entries(kind))
    for env in CATALOG:
        game = marl_envs.make_batch(env)
        yield from (f"{env} {name}" for name in game.accepts.model_fields)
        yield from (f"{env} stats/{name}" for name in game.stat_names)


def test_the_public_names_are_the_listed_ones():
    listed = (ROOT / "tests" / "fixtures" / "public.txt").read_text().splitlines()
    assert sorted(set(public())) == listed


def test_the_json_keys_are_the_documented_ones(monkeypatch):
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    results = {
        "eval": marl.evaluate("marl/push-v0", 2, "random"),
        "eval --ratings": rate(["marl/push-v0"], 2),
        "check": check("marl/push-v0"),
    }
    found = {(command, key) for command, result in results.items() for key in result}
    assert found == set(documented("JSON"))
