"""Finds the entities in an observation: those that are declared, or that its space shows."""

from gymnasium import spaces

from marl.spaces.converters import Padded
from marl.spaces.observations import ObservationCodec, as_image
from marl_envs.batch import Group
from marl_envs.entities import Layout, Part

MASK_ENDING = "_mask"


def set_layout(group: Group) -> Layout:
    """What a set network reads: the group's entities or, if it has none, its matrices' rows."""
    return layout_of(group) or layout_of(group, matrices=True)


def layout_of(group: Group, matrices: bool = False) -> Layout:
    """The parts of the group's flat row, or nothing if it has no entities.

    A Sequence has entities. So has a Dict with a Box `[count, size]` under NAME beside `count`
    flags under NAME_mask.
    Any other such Box may be a board, whose order matters, so it counts only with `matrices`.
    """
    if group.layout:
        return group.layout
    parts = ObservationCodec(group.observation_space).parts
    names = ["/".join(map(str, part.path)) for part in parts]
    lengths = {name: p.columns.stop - p.columns.start for name, p in zip(names, parts, strict=True)}
    found = {}
    for name, part in zip(names, parts, strict=True):
        shape, image = part.space.shape or (), as_image(part.space)
        matrix = isinstance(part.space, spaces.Box) and len(shape) == 2
        masked = matrix and lengths.get(name + MASK_ENDING) == shape[0]
        if image and not image.is_matrix:
            found[name] = Part(size=lengths[name], ignore=True)  # a CNN reads it
        elif isinstance(part.converter, Padded):
            found[name] = Part(size=shape[1], count=shape[0], name=name, mask=shape[1] - 1)
        elif masked or (matrix and matrices):
            found[name] = Part(size=shape[1], count=shape[0], name=name)
            if masked:
                found[name + MASK_ENDING] = Part(size=shape[0], mask_of=name)
    layout = tuple(found.get(name) or Part(size=lengths[name]) for name in names)
    return layout if any(part.count for part in layout) else ()


def outline(layout: Layout) -> list[object]:
    """What two layouts must share for one set network to read both."""
    read = (p for p in layout if p.length and not p.ignore and p.mask_of is None)
    return [(p.size, p.count is None, p.position, len(p.origin), p.mask) for p in read]
