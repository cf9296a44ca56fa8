"""Writes a request as a scenario script, which names the user's files relative to itself."""

import os
from math import isfinite
from pathlib import Path
from typing import Any

from marl._utils import user_code
from marl.config.request import Request
from marl.storage.config import Config

TEMPLATE = '''"""Settings found by `marl tune`.

{note}
"""

{opening}

scenario = Scenario(
{arguments}
)

if __name__ == "__main__":
    scenario.main()
'''
WITH_FILES = """import sys
from pathlib import Path

from marl import Scenario
from marl._utils.user_code import load_file

HERE = Path(__file__).resolve().parent"""


def scenario_script(request: Request, recorded: Config, folder: Path, note: str) -> str:
    """`recorded` has the sources of the request, and `folder` is where the script will be."""

    def place(path: str | Path) -> str:
        try:
            relative = Path(os.path.relpath(path, folder.resolve())).as_posix()
        except ValueError:  # it is on another drive
            relative = str(path)
        return f"(HERE / {relative!r}).resolve()"

    def literal(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {literal(v)}" for key, v in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(literal, value))}]"
        if isinstance(value, float) and not isfinite(value):
            return f"float('{value}')"
        path = (user_code.split(value) or [value])[0] if isinstance(value, str) else ""
        if not (os.path.isabs(path) and os.path.exists(path)):
            return repr(value)
        before, _, after = value.partition(path)
        return " + ".join(
            filter(None, [before and repr(before), f"str({place(path)})", after and repr(after)])
        )

    config = request.config
    values = config.model_dump(include={"env", "algo", "env_args", "steps", "seconds"})
    lines = [f"    {key}={literal(value)}," for key, value in values.items() if value]
    settings = {**request.inherited, **config.settings}
    lines += [
        "    settings={",
        *(f"        {k!r}: {literal(v)}," for k, v in settings.items()),
        "    },",
    ]
    modules = {Path(name): source.module for name, source in recorded.code.items() if source.module}
    roots = {f.parents[name.count(".") + (f.stem == "__init__")] for f, name in modules.items()}
    setup = [f"sys.path.append(str({place(root)}))" for root in sorted(roots)]
    if config.script:
        setup.append(f"load_file({place(config.script)})  # the first scenario's own code")
    with_files = setup or any("HERE" in line for line in lines)
    opening = "\n".join([WITH_FILES, *setup]) if with_files else "from marl import Scenario"
    return TEMPLATE.format(note=note, opening=opening, arguments="\n".join(lines))
