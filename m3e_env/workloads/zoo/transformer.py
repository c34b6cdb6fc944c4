"""The blocks that transformers share."""

from dataclasses import dataclass

from m3e_env.workloads.zoo.network import Network


@dataclass(frozen=True, kw_only=True)
class Transformer:
    depth: int
    width: int
    heads: int
    hidden: int  # the feed-forward network's inner width
    heads_per_key: int = 1  # above 1 in grouped-query attention
    gated: bool = False

    def stack(self, net: Network, name: str, tokens: int, *, cached: int = 0, source: int = 0) -> None:
        """All blocks. `cached` earlier tokens have stored keys; `source` tokens come from an encoder."""
        for block in range(1, self.depth + 1):
            self.attention(net, f"{name}{block}.attention", tokens, tokens, cached=cached)
            if source:
                self.attention(net, f"{name}{block}.cross_attention", tokens, source)
            self.feed_forward(net, f"{name}{block}", tokens)

    def attention(
        self, net: Network, name: str, queries: int, keys: int, *, cached: int = 0, distances: int = 0
    ) -> None:
        """`distances` is how many relative positions are projected and scored beside the keys."""
        head_width, key_heads = self.width // self.heads, self.heads // self.heads_per_key
        rows = queries * self.heads_per_key
        # Transformer-XL's code projects its memory into queries as well, and drops those.
        net.linear(f"{name}.query", self.width, self.width, keys if distances else queries)
        net.linear(f"{name}.key", self.width, key_heads * head_width, keys)
        net.linear(f"{name}.value", self.width, key_heads * head_width, keys)
        if distances:
            net.linear(f"{name}.position", self.width, self.width, distances)
            net.product(f"{name}.position_scores", rows, distances, head_width, key_heads)
        net.product(f"{name}.scores", rows, cached + keys, head_width, key_heads)
        net.product(f"{name}.context", rows, head_width, cached + keys, key_heads)
        net.linear(f"{name}.output", self.width, self.width, queries)

    def feed_forward(self, net: Network, name: str, tokens: int) -> None:
        if self.gated:
            net.linear(f"{name}.gate", self.width, self.hidden, tokens)
        net.linear(f"{name}.up", self.width, self.hidden, tokens)
        net.linear(f"{name}.down", self.hidden, self.width, tokens)
