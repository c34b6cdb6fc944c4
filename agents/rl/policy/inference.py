"""The built-in networks in NumPy, so that using a policy neither waits for torch nor needs it."""

import numpy as np
from numpy.typing import NDArray

from agents.rl.environments import environment_named

Weights = dict[str, NDArray[np.float32]]
PADDING_SCORE = -1e9
ILLEGAL_SCORE = -30.0  # online, where the wait's 0 always beats it; exp is slow on what underflows
_PAIRS_AT_ONCE = 2048  # their activations stay in the CPU's cache


def weight_shapes(
    width: int, environment: str = "groups", features: int | None = None
) -> dict[str, tuple[int, ...]]:
    features = features or len(environment_named(environment).features)
    if environment == "online":
        return {"embed.weight": (width, features), "score.weight": (1, width), "direct.weight": (1, features)}
    return {
        "embed.weight": (width, features),
        **{f"{name}.weight": (width, width) for name in ("own", "slot", "core", "all")},
        "all.bias": (width,),
        "score.weight": (1, width),
    }


def score_pairs(weights: Weights, pairs: NDArray[np.float32]) -> NDArray[np.float32]:
    """`network.PairScorer`: from (batch, slots, cores, features) to (batch, slots × cores) logits."""
    rows = max(1, _PAIRS_AT_ONCE // (pairs.shape[1] * pairs.shape[2]))
    if len(pairs) <= rows:
        return _score(weights, pairs)
    return np.concatenate(
        [_score(weights, pairs[first : first + rows]) for first in range(0, len(pairs), rows)]
    )


def _score(weights: Weights, pairs: NDArray[np.float32]) -> NDArray[np.float32]:
    def linear(name: str, inputs: np.ndarray) -> np.ndarray:
        flat = inputs.reshape(-1, inputs.shape[-1]) @ weights[f"{name}.weight"].T
        return flat.reshape(*inputs.shape[:-1], -1)

    batch, slots, cores, _ = pairs.shape
    valid = pairs[..., 0]
    # Means as products with these shares, which is several times faster than summing short axes.
    slot_share, core_share = valid[:, None, :, 0], valid[:, :1, None, :]
    slot_share = slot_share / np.maximum(slot_share.sum(-1, keepdims=True), 1)
    core_share = core_share / np.maximum(core_share.sum(-1, keepdims=True), 1)
    embedded = linear("embed", pairs)
    np.maximum(embedded, 0, out=embedded)
    of_slot = (core_share @ embedded)[:, :, 0]
    of_core = (slot_share @ embedded.reshape(batch, slots, -1)).reshape(batch, cores, -1)
    hidden = linear("own", embedded)
    hidden += (linear("slot", of_slot) + linear("all", slot_share @ of_slot) + weights["all.bias"])[
        :, :, None
    ]
    hidden += linear("core", of_core)[:, None]
    np.maximum(hidden, 0, out=hidden)
    return (linear("score", hidden)[..., 0] + (1 - valid) * np.float32(PADDING_SCORE)).reshape(batch, -1)


def score_online(weights: Weights, pairs: NDArray[np.float32]) -> NDArray[np.float32]:
    """`network.OnlineScorer`: a logit for each pair, and a last one, zero, for waiting."""
    pairs = pairs.reshape(len(pairs), -1, pairs.shape[-1])
    legal = pairs[..., 0] > 0
    offered = pairs[legal]
    hidden = np.maximum(offered @ weights["embed.weight"].T, 0)
    logits = np.full((len(pairs), pairs.shape[1] + 1), ILLEGAL_SCORE, np.float32)
    logits[:, :-1][legal] = hidden @ weights["score.weight"][0] + offered @ weights["direct.weight"][0]
    logits[:, -1] = 0
    return logits


def gumbel_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """The arg max of logits plus this noise is a draw from their softmax."""
    return -np.log(rng.standard_exponential(shape, np.float32) + np.float32(1e-30))
