"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marl.cli.values import count
from marl.cli.values import pairs as pairs
from marl.cli.values import settings as settings

TARGETS = "A scenario, script, config.json, PettingZoo or Gymnasium id, or file.py:factory."
PLAYERS = "random, scripted, a run, or file.py:function"

Target = Annotated[str, Argument(metavar="TARGET", help=TARGETS)]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.")]
RunOrEnv = Annotated[str, Argument(metavar="RUN|ENV", help="A run folder or an environment.")]
Algo = Annotated[
    str | None,
    Option(help="A name from `marl list`, file.py:Class, or GROUP=ALGO,GROUP=PLAYER."),
]
Env = Annotated[str | None, Option(help="Use this environment instead.")]
EnvArgs = Annotated[
    list[str] | None, Option("--env-arg", metavar="K=V", help="An argument for the environment.")
]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="K=V", help="A setting; GROUP.K=V for one group.")
]
Steps = Annotated[
    int | None,
    Option(parser=count, metavar="N", help="The budget in steps. Such a run is reproducible."),
]
Episodes = Annotated[
    int, Option(parser=count, metavar="N", help="How many episodes to evaluate on.")
]
Seconds = Annotated[float | None, Option(help="The budget in seconds of training.")]
Seed = Annotated[int, Option(min=0, help="The random seed of the episodes.")]
Out = Annotated[Path | None, Option(help="A new folder.")]
Device = Annotated[str | None, Option(help="cpu, cuda or auto.")]
Which = Annotated[str, Option(metavar="best|last", help="Which saved policy.")]
Against = Annotated[
    str | None, Option(metavar="PLAYER", help=f"Who plays the other teams: {PLAYERS}.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Trust = Annotated[
    bool, Option("--trust", help="Run the code that a folder from someone else names.")
]
Greedy = Annotated[
    bool | None,
    Option(
        "--greedy/--sample",
        help="Take the most likely actions, or sample them.  [default: as saved]",
    ),
]
