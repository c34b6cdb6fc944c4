"""Recommendation models: the dense part only, because embedding look-ups stay on the host."""

from m3e_env.workloads.zoo.network import Network, Sources

# DIN and DIEN embed a user in 18 numbers, and an item with its category in 36.
USER, ITEM = 18, 36


def dlrm(net: Network) -> None:
    vectors, width = 27, 128  # 26 embeddings and the bottom network's output
    net.mlp("bottom", 13, 512, 256, width)
    net.product("interaction", vectors, vectors, width)
    net.mlp("top", width + vectors * (vectors - 1) // 2, 1024, 1024, 512, 256, 1)


def ncf(net: Network) -> None:
    net.mlp("mlp", 256, 256, 128, 64)
    net.linear("prediction", 64 + 64, 1)  # the network's output beside the matrix factorisation's


def wide_deep(net: Network) -> None:
    """The wide part is a sum of looked-up weights, so it stays on the host too."""
    net.mlp("deep", 1200, 1024, 512, 256, 1)


def din(net: Network, sequence_length: int) -> None:
    _score_history(net, sequence_length, ())
    net.product("attention.pool", 1, ITEM, sequence_length)
    _predict_click(net)


def dien(net: Network, sequence_length: int) -> None:
    interests = _gru(net, "extractor", sequence_length, ())
    query = net.linear("attention.query", ITEM, ITEM, after=())
    scores = _score_history(net, sequence_length, interests + query)
    _gru(net, "evolution", sequence_length, interests, gates=scores)
    _predict_click(net)


def _gru(net: Network, name: str, steps: int, after: Sources, *, gates: Sources = ()) -> Sources:
    """`gates` scale each step's update, so only the recurrent product waits for them."""
    inputs = net.linear(f"{name}.input", ITEM, 3 * ITEM, steps, after=after)
    return net.linear(f"{name}.recurrent", ITEM, 3 * ITEM, steps, after=inputs + gates)


def _score_history(net: Network, items: int, after: Sources) -> Sources:
    # The input is the candidate, one past item, their difference and their product.
    return net.mlp("attention", 4 * ITEM, 80, 40, 1, rows=items, after=after)


def _predict_click(net: Network) -> None:
    # The input is the user, the candidate, the history's sum, the product of those two, and the interest.
    net.mlp("prediction", USER + 4 * ITEM, 200, 80, 2)
