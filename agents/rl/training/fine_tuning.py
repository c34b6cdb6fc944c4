"""The checkpoint that `init_from` names, checked against the new run."""

from agents.online.policy import PRETRAINED as PRETRAINED_ONLINE
from agents.rl.config import TrainingConfig
from agents.rl.policy.checkpoint import PRETRAINED, Checkpoint, load_checkpoint
from m3e_env import InputError

_SHIPPED = {"policy": PRETRAINED, "online-policy": PRETRAINED_ONLINE}


def starting_point(config: TrainingConfig) -> Checkpoint | None:
    source = config.init_from
    if source is None:
        return None
    earlier = load_checkpoint(_SHIPPED.get(source, source))
    if earlier.environment != config.environment:
        theirs, ours = ("scenarios", "groups") if config.environment == "groups" else ("groups", "scenarios")
        raise InputError(f"{source} is a policy for {theirs}, and this run is on {ours}; start from another")
    network = earlier.network and earlier.network.name
    if (network is None) != (config.network is None):
        fix = f"add --network FILE.py:{network}" if network else "leave out --network"
        raise InputError(f"{source} holds the weights of another network; {fix}")
    if network is None and earlier.width != config.width:
        raise InputError(f"{source} is {earlier.width} wide, not {config.width}; add --width {earlier.width}")
    return earlier
