"""Draws legal actions from many masks, faster than a board game can step."""

from marl_envs.batch import Array
from marl_envs.compiled import kernel


@kernel
def pick_legal(masks: Array, branches: Array, rows: Array) -> None:
    """Replaces each branch's draw in [0, 1) in `rows` by one of its legal actions."""
    for row in range(len(masks)):
        first = 0
        for branch, count in enumerate(branches):
            mask, first = masks[row, first : first + count], first + count
            legal = mask.sum()
            skip, action = min(int(rows[row, branch] * legal), legal - 1), -1
            while skip >= 0:
                action += 1
                skip -= mask[action]
            rows[row, branch] = max(action, 0)
