"""The flags that several commands share, and how their values are read."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marl.errors import MarlError

TARGETS = "A scenario, script, config.json, PettingZoo or Gymnasium id, or file.py:factory."
PLAYERS = "random, scripted, a run, or file.py:function"

Target = Annotated[str, Argument(metavar="TARGET", help=TARGETS)]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.")]
RunOrEnv = Annotated[str, Argument(metavar="RUN|ENV", help="A run folder or an environment.")]
Algo = Annotated[
    str | None,
    Option(help="maddpg, matd3, ddpg, td3, dqn or afterstate; or GROUP=ALGO,GROUP=PLAYER."),
]
Env = Annotated[str | None, Option(help="Build this environment instead.")]
EnvArgs = Annotated[
    list[str] | None, Option("--env-arg", metavar="K=V", help="An argument for the environment.")
]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="K=V", help="A setting; GROUP.K=V for one group.")
]
Steps = Annotated[int | None, Option(help="The budget in steps. Such a run is reproducible.")]
Seconds = Annotated[float | None, Option(help="The budget in seconds of training.")]
Seed = Annotated[int, Option(min=0, help="Seeds the episodes.")]
Out = Annotated[Path | None, Option(help="A new folder.")]
Device = Annotated[str | None, Option(help="cpu, cuda or auto.")]
Which = Annotated[str, Option(metavar="best|last", help="Which snapshot.")]
Against = Annotated[str | None, Option(metavar="PLAYER", help=f"The other teams: {PLAYERS}.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def pairs(texts: list[str] | None) -> dict[str, Any]:
    """`K=V`, where V is JSON or else text."""
    from marl.runs.edited import parse_json

    found = {}
    for text in texts or []:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise MarlError(f"{text!r} should have the form K=V")
        try:
            # Python's spellings too: as text, "False" would be true to an environment.
            found[key] = parse_json(
                {"True": "true", "False": "false", "None": "null"}.get(value, value)
            )
        except json.JSONDecodeError:
            found[key] = value
    return found
