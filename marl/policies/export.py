"""Writes a policy as ONNX."""

import logging
import re
import warnings
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

import torch

from marl._utils.bundle import shipped_policy
from marl._utils.errors import RunError, missing_extra
from marl._utils.text import one_line
from marl.networks.encoder import EncoderClass
from marl.ops.fused import unfused
from marl.policies.base import PolicyNet
from marl.policies.graphs import graph_of
from marl.policies.saved import SavedPolicy, weights_of
from marl.storage.archive import replacing
from marl.storage.trust import trusting


def export(
    run: str | PathLike[str],
    which: str = "best",
    *,
    out: str | PathLike[str] | None = None,
    encoder: EncoderClass | None = None,
    greedy: bool | None = None,
    trust: bool = False,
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
        trust: Whether a run from someone else may run the code that it names.

    Example:
        paths = marl.export("first", out="exported")
    """
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise missing_extra("marl export", "export")
    source = weights_of(run, which)
    with trusting(trust):
        snapshot = SavedPolicy.load(source, encoder)
    snapshot.play_greedily(greedy)
    home = Path() if shipped_policy(str(run)) else source.parent  # never inside the package
    folder = Path(out).expanduser() if out else home
    ending = ".onnx" if source.stem == "best" else f".{source.stem}.onnx"
    paths: list[Path] = []
    for index, (name, net) in enumerate(snapshot.nets.items()):
        stem = name if re.fullmatch(r"\w[\w-]*", name) else f"group-{index}"
        paths.append(folder / (stem + ending))
        with replacing(paths[-1]) as partial:
            _write(net, partial)
    return paths


def _write(net: PolicyNet, path: Path) -> None:
    module = graph_of(net)
    silenced = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the exporter's advice is for its own developers
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), unfused():
            program = torch.onnx.export(
                module.eval(),
                (list(module.example.values()),),
                input_names=list(module.example),
                output_names=module.outputs,
                dynamic_shapes=([{0: "batch"} for _ in module.example],),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = one_line(error.__cause__ or error, 300)
        raise RunError(f"the policy of {net.group.name!r} cannot be exported: {reason}") from error
    finally:
        logging.disable(silenced)
    assert program
    model = program.model_proto
    for graph in (model.graph, *model.functions):  # their notes hold tracebacks, with local paths
        for part in (graph, *graph.node, *graph.value_info):
            del part.metadata_props[:]
    path.write_bytes(model.SerializeToString())
