"""The speed that `marl check` reports for each built-in environment."""

import json
from pathlib import Path

from marl.config.check import check
from marl_envs.catalog import CATALOG

if __name__ == "__main__":
    rates = {env: round(check(env)["steps_per_second"]) for env in CATALOG}
    print(rates)
    table = Path(__file__).parents[1] / "results" / "kernels.json"
    table.write_text(json.dumps(rates, indent=1) + "\n")
