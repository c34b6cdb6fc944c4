"""Language models. Encoders end at their hidden states; decoders score the next token only."""

import dataclasses
import itertools

from m3e_env.workloads.zoo.network import Network, Sources
from m3e_env.workloads.zoo.transformer import Transformer

BASE = Transformer(depth=12, width=768, heads=12, hidden=3072)
LLAMA = Transformer(depth=32, width=4096, heads=32, hidden=14336, heads_per_key=4, gated=True)
LLAMA_VOCABULARY = 128_256


def bert(net: Network, sequence_length: int) -> None:
    """Also RoBERTa, CamemBERT and XLM-R, which differ only in their embedding tables."""
    BASE.stack(net, "block", sequence_length)
    net.linear("pooler", BASE.width, BASE.width)


def flaubert(net: Network, sequence_length: int) -> None:
    BASE.stack(net, "block", sequence_length)


def xlm(net: Network, sequence_length: int) -> None:
    Transformer(depth=12, width=2048, heads=16, hidden=8192).stack(net, "block", sequence_length)


def xlnet(net: Network, sequence_length: int) -> None:
    # Attention looks both ways, so there are two distances for each token.
    _relative_stack(net, BASE, sequence_length, keys=sequence_length, distances=2 * sequence_length)


def transformer_xl(net: Network, sequence_length: int) -> None:
    shape = Transformer(depth=18, width=1024, heads=16, hidden=4096)
    # The memory holds one earlier segment's hidden states, whose keys and values are computed again.
    _relative_stack(net, shape, sequence_length, keys=2 * sequence_length, distances=2 * sequence_length)
    net.linear("next_token", shape.width, 20_000 + 3)  # the adaptive softmax's frequent words and clusters


def _relative_stack(net: Network, shape: Transformer, tokens: int, *, keys: int, distances: int) -> None:
    states: Sources = ()
    for block in range(1, shape.depth + 1):
        states = shape.attention(net, f"block{block}.attention", tokens, keys, states, distances=distances)
        states = shape.feed_forward(net, f"block{block}", tokens, states)


def reformer(net: Network, sequence_length: int) -> None:
    shape = Transformer(depth=6, width=256, heads=12, hidden=512)
    head_width, chunk = 64, min(64, sequence_length)
    chunks = -(-sequence_length // chunk)
    tokens, inner = chunks * chunk, shape.heads * head_width
    keys = min(2 * chunk, tokens)  # a chunk attends to itself and to the one before it
    states: Sources = ()
    for block in range(1, shape.depth + 1):
        name, hashed = f"block{block}.attention", block % 2 == 0
        compared: Sources = ()
        for projection in ("query_key",) if hashed else ("query", "key"):
            compared += net.linear(f"{name}.{projection}", shape.width, inner, tokens, after=states)
        value = net.linear(f"{name}.value", shape.width, inner, tokens, after=states)
        if hashed and chunks > 1:
            buckets = _hash_width(chunks)
            compared = net.product(f"{name}.hash", tokens, buckets, head_width, shape.heads, after=compared)
        scores = net.product(f"{name}.scores", chunk, keys, head_width, shape.heads * chunks, after=compared)
        net.product(f"{name}.context", chunk, head_width, keys, shape.heads * chunks, after=scores + value)
        states = net.linear(f"{name}.output", inner, shape.width, tokens)
        states = shape.feed_forward(net, f"block{block}", tokens, states)
    net.linear("next_token", 2 * shape.width, 320)  # reads both reversible streams


def _hash_width(chunks: int) -> int:
    """Half the number of buckets: about two a chunk, and above 128 the product of two smaller hashes."""
    bits = chunks.bit_length()
    return (2**bits if bits <= 7 else 2 ** (bits // 2) + 2 ** (bits - bits // 2)) // 2


def elmo(net: Network, sequence_length: int) -> None:
    tokens, characters, features, cell, width = sequence_length, 50, 2048, 4096, 512
    words: Sources = ()
    for filter, channels in enumerate([32, 32, 64, 128, 256, 512, 1024], 1):
        words += net.token_conv(f"characters.conv{filter}", tokens, characters, 16, channels, filter)
    for index in (1, 2):
        words = net.linear(f"highway{index}", features, 2 * features, tokens, after=words)
    # The two directions never read each other's states.
    states = dict.fromkeys(("forward", "backward"), net.linear("projection", features, width, tokens))
    for level, direction in itertools.product((1, 2), states):
        name = f"{direction}{level}"
        net.linear(f"{name}.input", width, 4 * cell, tokens, after=states[direction])
        net.linear(f"{name}.recurrent", width, 4 * cell, tokens)
        states[direction] = net.linear(f"{name}.projection", cell, width, tokens)


def gpt2(net: Network, sequence_length: int) -> None:
    BASE.stack(net, "block", sequence_length)
    net.linear("next_token", BASE.width, 50_257)


def ctrl(net: Network, sequence_length: int) -> None:
    shape = Transformer(depth=48, width=1280, heads=16, hidden=8192)
    shape.stack(net, "block", sequence_length)
    net.linear("next_token", shape.width, 246_534)


def t5(net: Network, sequence_length: int) -> None:
    _encoder_decoder(net, BASE, sequence_length, vocabulary=32_128)


def bart(net: Network, sequence_length: int) -> None:
    _encoder_decoder(net, dataclasses.replace(BASE, depth=6), sequence_length, vocabulary=50_265)


def _encoder_decoder(net: Network, shape: Transformer, tokens: int, *, vocabulary: int) -> None:
    encoder = shape.stack(net, "encoder", tokens)
    shape.stack(net, "decoder", tokens, encoder=encoder)
    net.linear("next_token", shape.width, vocabulary)


def llama_prefill(net: Network, sequence_length: int) -> None:
    LLAMA.stack(net, "block", sequence_length)
    net.linear("next_token", LLAMA.width, LLAMA_VOCABULARY)


def llama_decode(net: Network, sequence_length: int) -> None:
    LLAMA.stack(net, "block", 1, cached=sequence_length - 1)
    net.linear("next_token", LLAMA.width, LLAMA_VOCABULARY)
