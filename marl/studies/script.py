"""Writes a request as a scenario script."""

from marl._utils import user_code
from marl.adapters.arguments import portable
from marl.config.request import Request
from marl.studies.files import has_own_code

TEMPLATE = '''"""Settings found by `marl tune`.

{note}
"""

{imports}

scenario = Scenario(
{arguments}
)

if __name__ == "__main__":
    scenario.main()
'''


def scenario_script(request: Request, note: str) -> str:
    config, imports = request.config, ["from marl import Scenario"]
    values = config.model_dump(include={"env", "algo", "env_args", "steps", "seconds"})
    settings = {**request.inherited, **config.settings}
    lines = [f"    {key}={value!r}," for key, value in values.items() if value]
    if request.encoder:
        imports.append("from marl._utils.user_code import resolve")
        lines.append(f"    encoder=resolve({user_code.name_for(request.encoder)!r}),")
    entries = (f"        {key!r}: {_literal(v)!r}," for key, v in settings.items())
    lines += ["    settings={", *entries, "    },"]
    if has_own_code(request.script):
        run = f"runpy.run_path({str(request.script)!r})  # the first scenario's own code"
        imports = ["import runpy", "", *imports, "", run]
    return TEMPLATE.format(note=note, imports="\n".join(imports), arguments="\n".join(lines))


def _literal(value: object) -> object:
    """A setting may be a NumPy number, a path or the user's code."""
    if callable(value) or hasattr(value, "__fspath__"):
        return user_code.name_for(value)
    return (
        [_literal(part) for part in value] if isinstance(value, list | tuple) else portable(value)
    )
