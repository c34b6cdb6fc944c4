"""The blocks that transformers share."""

from dataclasses import dataclass

from m3e_env.workloads.zoo.network import Network, Sources


@dataclass(frozen=True, kw_only=True)
class Transformer:
    depth: int
    width: int
    heads: int
    hidden: int  # the feed-forward network's inner width
    heads_per_key: int = 1  # above 1 in grouped-query attention
    gated: bool = False

    def stack(
        self,
        net: Network,
        name: str,
        tokens: int,
        *,
        after: Sources = (),
        cached: int = 0,
        encoder: Sources = (),
    ) -> Sources:
        """All blocks. `cached` earlier tokens have stored keys. An `encoder` supplies as many tokens."""
        for block in range(1, self.depth + 1):
            label = f"{name}{block}"
            after = self.attention(net, f"{label}.attention", tokens, tokens, after, cached=cached)
            if encoder:
                after = self.attention(net, f"{label}.cross_attention", tokens, tokens, after, memory=encoder)
            after = self.feed_forward(net, label, tokens, after)
        return after

    def attention(
        self,
        net: Network,
        name: str,
        queries: int,
        keys: int,
        after: Sources,
        *,
        memory: Sources = (),
        cached: int = 0,
        distances: int = 0,
    ) -> Sources:
        """Keys and values are made from `memory`, if there is one.

        `distances` is how many relative positions are projected and scored beside the keys.
        """
        head_width, key_heads = self.width // self.heads, self.heads // self.heads_per_key
        rows, memory = queries * self.heads_per_key, memory or after
        # Transformer-XL's code projects its memory into queries as well, and drops those.
        query = net.linear(
            f"{name}.query", self.width, self.width, keys if distances else queries, after=after
        )
        key = net.linear(f"{name}.key", self.width, key_heads * head_width, keys, after=memory)
        value = net.linear(f"{name}.value", self.width, key_heads * head_width, keys, after=memory)
        scores: Sources = ()
        if distances:
            position = net.linear(f"{name}.position", self.width, self.width, distances, after=())
            scores = net.product(
                f"{name}.position_scores", rows, distances, head_width, key_heads, after=query + position
            )
        scores += net.product(f"{name}.scores", rows, cached + keys, head_width, key_heads, after=query + key)
        net.product(f"{name}.context", rows, head_width, cached + keys, key_heads, after=scores + value)
        return net.linear(f"{name}.output", self.width, self.width, queries)

    def feed_forward(self, net: Network, name: str, tokens: int, after: Sources) -> Sources:
        gate = net.linear(f"{name}.gate", self.width, self.hidden, tokens, after=after) if self.gated else ()
        up = net.linear(f"{name}.up", self.width, self.hidden, tokens, after=after)
        return net.linear(f"{name}.down", self.hidden, self.width, tokens, after=gate + up)
