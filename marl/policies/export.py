"""Writes a policy as ONNX, and checks the file against `Policy.act`."""

import logging
import re
import warnings
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from marl._utils.bundle import shipped_policy
from marl._utils.errors import RunError, missing_extra
from marl.networks.encoder import EncoderClass
from marl.ops.fused import unfused
from marl.policies.acting import Policy
from marl.policies.afterstate import AfterstateNet
from marl.policies.base import EncoderPolicy, PolicyNet
from marl.policies.graphs import Acting, Judging
from marl.policies.saved import SavedPolicy, weights_of
from marl.spaces.actions import ActionCodec
from marl.spaces.observations import MASK, ObservationCodec
from marl.storage.archive import replacing
from marl.storage.folder import live_objects
from marl_envs.batch import Array

TRIALS = 16
Trial = tuple[dict[str, Array], dict[str, Array]]  # inputs, and the outputs that they should give


def export(
    run: str | PathLike[str],
    which: str = "best",
    *,
    out: str | PathLike[str] | None = None,
    encoder: EncoderClass | None = None,
    greedy: bool | None = None,
) -> list[Path]:
    """Writes an ONNX file for each group that has a network, and returns the paths.

    It needs the extra `export`.

    Args:
        run: A run, its folder, a snapshot's file, or `marl/NAME-v0` for a shipped policy.
        which: The snapshot to use, `"best"` or `"last"`.
        out: The folder for the files. The default is the run's folder or, for a shipped policy,
            the current folder.
        encoder: Your own encoder class, if the run was trained with one.
        greedy: Whether a stochastic policy takes its most likely actions. By default, as saved.

    Example:
        paths = marl.export("first", out="exported")
    """
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("marl export", "export")
    source = weights_of(run, which)
    snapshot = SavedPolicy.load(source, encoder or live_objects(run)[1])
    snapshot.play_greedily(greedy)
    home = Path() if shipped_policy(str(run)) else source.parent  # never inside the package
    folder = Path(out).expanduser() if out else home
    ending = ".onnx" if source.stem == "best" else f".{source.stem}.onnx"
    paths: list[Path] = []
    for index, (name, net) in enumerate(snapshot.nets.items()):
        stem = name if re.fullmatch(r"\w[\w-]*", name) else f"group-{index}"
        paths.append(folder / (stem + ending))
        trials = [_trial(net, Policy(snapshot), np.random.default_rng(i)) for i in range(TRIALS)]
        with replacing(paths[-1]) as partial:
            _write(net, trials[0][0], partial)
            _verify(partial, trials, name)
    return paths


def _write(net: PolicyNet, inputs: dict[str, Array], path: Path) -> None:
    module = Acting(net) if isinstance(net, EncoderPolicy) else Judging(cast(AfterstateNet, net))
    # Tracing takes a first axis of 1 to be fixed, so show it a longer one.
    example = {name: torch.from_numpy(np.repeat(array, 7, 0)) for name, array in inputs.items()}
    chatter = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in chatter]
    try:
        for logger in chatter:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), unfused():
            program = torch.onnx.export(
                module.eval(),
                kwargs=example,
                input_names=list(example),
                output_names=list(module.names),
                dynamic_shapes={name: {0: "batch"} for name in example},
                dynamo=True,
                verbose=False,
            )
    finally:
        for logger, level in zip(chatter, levels, strict=True):
            logger.setLevel(level)
    assert program
    model = program.model_proto
    for graph in (model.graph, *model.functions):  # their notes hold tracebacks, with local paths
        for part in (graph, *graph.node, *graph.value_info):
            del part.metadata_props[:]
    path.write_bytes(model.SerializeToString())


def _trial(net: PolicyNet, policy: Policy, rng: np.random.Generator) -> Trial:
    """The file's inputs for a made-up episode, and what `policy.act` does at its end."""
    group = net.group
    obs_codec = ObservationCodec(group.observation_space)
    action_codec = ActionCodec(group.action_space)
    obs_codec.space.seed(int(rng.integers(2**31)))
    masks = rng.random((group.size, action_codec.options)) < 0.5
    for mask in masks:
        mask[action_codec.firsts + rng.integers(action_codec.choices or 1)] = True
    infos: dict[str, Any] = {a: {MASK: mask} for a, mask in zip(group.agents, masks, strict=True)}
    if isinstance(net, AfterstateNet):
        agent, legal = group.agents[0], np.flatnonzero(masks[0])
        draws = rng.normal(size=(len(legal), net.spec.afterstate_features))
        mean, scale = net.normaliser.mean.numpy(), net.normaliser.scale.numpy()
        rows = (mean + draws / scale).astype(np.float32)
        infos[agent]["afterstates"] = rows
        action = policy.act({agent: obs_codec.space.sample()}, infos)[agent]
        row = np.searchsorted(legal, action_codec.encode(action)[0])
        return {"afterstates": rows}, {"actions": np.array(row)}

    depth = int(rng.integers(1, net.history + 1 + 3 * bool(net.state_size)))
    stored = np.zeros((group.size, depth, obs_codec.length), obs_codec.dtype)
    for time in range(depth):
        observations = {agent: obs_codec.space.sample() for agent in group.agents}
        for seat, observation in enumerate(observations.values()):
            obs_codec.encode(observation, stored[seat, time])
        state = policy._controller(group).state.swapaxes(0, 1).copy()
        chances = policy.probabilities(observations, infos)
        for _ in range(net.repeat):
            actions = policy.act(observations, infos)
    window = obs_codec.widen(stored)[:, np.maximum(np.arange(depth - net.history, depth), 0)]
    inputs: dict[str, Array] = {"observations": window[None].astype(np.float32)}
    inputs |= {"masks": masks[None]} if action_codec.options else {}
    inputs |= {"depth": np.full((1, group.size), depth)} if net.spec.window else {}
    inputs |= {"state": state} if net.state_size else {}
    played = np.stack([action_codec.encode(actions[agent]) for agent in group.agents])
    picks = played[:, : len(action_codec.choices)]
    picks += action_codec.starts if net.spec.greedy else np.nan  # samples cannot be compared
    return inputs, {
        "actions": played[None],
        "probabilities": np.stack(list(chances.values()))[None],
        "next_state": policy._controller(group).state.swapaxes(0, 1),
    }


def _verify(path: Path, trials: list[Trial], name: str) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    for inputs, expected in trials:
        for output, found in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            wanted = expected[output.name]
            if not (np.isclose(found, wanted, rtol=1e-3, atol=1e-3) | np.isnan(wanted)).all():
                raise RunError(f"the ONNX model of {name!r} gives {found}, but the policy {wanted}")
