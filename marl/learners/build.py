"""Describes the policy network that a group's settings ask for."""

from marl.networks.custom import Network
from marl.networks.spec import NetworkSpec, PolicyKind
from marl.settings.learners import LearnerSettings, NetworkSettings

GRU_SIZE = 64
COPIED = {"hidden", "layer_norm", "share_weights", "dueling", "win_chance", "greedy"}


def network_spec(
    kind: PolicyKind,
    settings: LearnerSettings,
    network: type[Network] | None,
    encoder: str | None,
    pretrained: bool,
    afterstate_features: int,
) -> NetworkSpec:
    common = settings.model_dump(include=COPIED)
    if kind == "afterstate" or not isinstance(settings, NetworkSettings):
        return NetworkSpec(kind=kind, afterstate_features=afterstate_features, **common)
    own = network.Settings.model_fields.keys() - Network.OWN if network else set()
    return NetworkSpec.model_validate(
        common
        | settings.model_dump(include={"frame_stack", "action_repeat"})
        | {
            "kind": kind,
            "window": settings.window * settings.recurrent,
            "burn_in": settings.burn_in * bool(settings.recurrent or settings.rnn or network),
            "gru": min(settings.hidden[0], GRU_SIZE) if settings.rnn else 0,
            "embedding": settings.hidden[0] * pretrained,  # a vector's encoder has no weights else
            "encoder": encoder,
            "network": "mlp" if network else settings.network,
            "custom": network and network.__name__,
            "custom_settings": settings.model_dump(mode="json", include=own),
        }
    )
