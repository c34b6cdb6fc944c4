"""The blocks that transformers share. Each half of a block ends in a residual sum and a normalisation."""

from dataclasses import dataclass

from m3e_env.workloads.zoo.network import Network, Node


@dataclass(frozen=True, kw_only=True)
class Experts:
    """Feed-forward networks, of which a router chooses some for each token."""

    count: int
    chosen: int
    hidden: int
    gated: bool
    routes: int  # the router's outputs: one for each expert, and any that weigh a shared network

    def output(self, net: Network, name: str, states: Node, tokens: int) -> Node:
        """The tokens are spread evenly, and an expert that gets none is not read."""
        width, picks = states.channels, tokens * self.chosen
        routes = net.softmax(
            f"{name}.routes", net.linear(f"{name}.router", states, width, self.routes, tokens)
        )
        used = min(picks * net.batch, self.count)
        rows, fuller = divmod(picks * net.batch, used)
        # Two sets even where all get the same rows, so that prompts of any length have the same operators.
        sets = [(fuller, rows + 1), (used - fuller, rows)] if fuller else [(1, rows), (used - 1, rows)]
        routed, outputs = net.view(width, picks, states, routes), []
        for number, (count, share) in enumerate(sets[: 1 + (used > 1)], 1):
            label = f"{name}.experts{number}"
            inner = net.experts(f"{label}.up", routed, width, self.hidden * (1 + self.gated), share, count)
            if self.gated:
                inner = net.elementwise(f"{label}.gated", inner, channels=self.hidden * count)
            outputs.append(net.experts(f"{label}.down", inner, self.hidden, width, share, count))
        return net.reduce(f"{name}.mix", net.view(width, picks, *outputs), states.tensor)


@dataclass(frozen=True, kw_only=True)
class Transformer:
    depth: int
    width: int
    heads: int
    hidden: int  # the feed-forward network's inner width
    heads_per_key: int = 1  # above 1 in grouped-query attention
    gated: bool = False
    head_width: int | None = None  # by default the heads share the width
    window: int | None = None  # the most keys that a cached token sees
    normalizes_heads: bool = False  # its queries and keys, before they meet
    normalizes_updates: bool = False  # each half's result too, before the residual sum
    experts: Experts | None = None  # beside the feed-forward network, or with a `hidden` of 0 in its place

    def stack(
        self, net: Network, name: str, tokens: int, *, states: Node | None = None, encoder: Node | None = None
    ) -> Node:
        """All blocks, on `states` or else on looked-up embeddings. An `encoder` supplies as many tokens."""
        states = states or net.vectors(f"{name}.embeddings", self.width, tokens)
        for block in range(1, self.depth + 1):
            label = f"{name}{block}"
            states = self.attention(net, f"{label}.attention", states, tokens, tokens)
            if encoder:
                states = self.attention(
                    net, f"{label}.cross_attention", states, tokens, tokens, memory=encoder
                )
            states = self.feed_forward(net, label, states, tokens)
        return states

    def attention(
        self,
        net: Network,
        name: str,
        states: Node,
        queries: int,
        keys: int,
        *,
        memory: Node | None = None,
        cached: int | None = None,
        distances: int = 0,
    ) -> Node:
        """Keys and values are made from `memory`, if there is one.

        Unless `cached` is None, they are stored for later tokens, and that many earlier ones are read.
        `distances` is how many relative positions are projected and scored beside the keys.
        """
        head_width, key_heads = self.head_width or self.width // self.heads, self.heads // self.heads_per_key
        inner = self.heads * head_width
        if cached and self.window:
            cached = min(cached, self.window - 1)
        rows, memory, seen = queries * self.heads_per_key, memory or states, (cached or 0) + keys
        # Transformer-XL's code projects its memory into queries as well, and drops those.
        asking, asked = (memory, keys) if distances else (states, queries)
        query = net.linear(f"{name}.query", asking, self.width, inner, asked)
        key = net.linear(f"{name}.key", memory, self.width, key_heads * head_width, keys)
        value = net.linear(f"{name}.value", memory, self.width, key_heads * head_width, keys)
        if self.normalizes_heads:
            query, key = net.normalize(f"{name}.query_norm", query), net.normalize(f"{name}.key_norm", key)
        if cached is not None:
            key, value = _with_cache(net, key, cached, seen), _with_cache(net, value, cached, seen)
        if distances:
            encodings = net.vectors(f"{name}.distances", self.width, distances)
            position = net.linear(f"{name}.position", encodings, self.width, self.width, distances)
            bias = net.product(
                f"{name}.position_scores", query, position, rows, distances, head_width, key_heads
            )
        scores = net.product(f"{name}.scores", query, key, rows, seen, head_width, key_heads)
        if distances:
            scores = net.elementwise(f"{name}.all_scores", scores, bias)
        scores = net.softmax(f"{name}.softmax", scores)
        context = net.product(f"{name}.context", scores, value, rows, head_width, seen, key_heads)
        return self._residual(
            net, name, [net.linear(f"{name}.output", context, inner, self.width, queries)], states
        )

    def feed_forward(self, net: Network, name: str, states: Node, tokens: int) -> Node:
        updates = [self.experts.output(net, name, states, tokens)] if self.experts else []
        if self.hidden:
            updates.append(self._dense(net, name, states, tokens))
        return self._residual(net, name, updates, states)

    def _residual(self, net: Network, name: str, updates: list[Node], states: Node) -> Node:
        update = net.elementwise(f"{name}.sum", *updates) if len(updates) > 1 else updates[0]
        if self.normalizes_updates:
            update = net.normalize(f"{name}.update_norm", update)
        return residual(net, name, update, states)

    def _dense(self, net: Network, name: str, states: Node, tokens: int) -> Node:
        gate = net.linear(f"{name}.gate", states, self.width, self.hidden, tokens) if self.gated else None
        inner = net.linear(f"{name}.up", states, self.width, self.hidden, tokens)
        if gate:
            inner = net.elementwise(f"{name}.gated", inner, gate)
        return net.linear(f"{name}.down", inner, self.hidden, self.width, tokens)


@dataclass(frozen=True)
class Decoder:
    """A language model that writes one token at a time, from which the graph for any length follows."""

    stacks: tuple[Transformer, ...]  # one after another
    vocabulary: int
    most_tokens: int | None = None  # the context that it was made for

    def run(self, net: Network, tokens: int, cached: int) -> None:
        """Read `tokens` after the `cached` ones, and score the next."""
        states = net.vectors("block.embeddings", self.stacks[0].width, tokens)
        for number, block in enumerate((each for each in self.stacks for _ in range(each.depth)), 1):
            states = block.attention(net, f"block{number}.attention", states, tokens, tokens, cached=cached)
            states = block.feed_forward(net, f"block{number}", states, tokens)
        on_one_token(net, "next_token", states, self.vocabulary)


def residual(net: Network, name: str, update: Node, states: Node) -> Node:
    return net.normalize(f"{name}.norm", net.elementwise(f"{name}.add", update, states))


def on_one_token(net: Network, name: str, states: Node, outputs: int) -> Node:
    """A head that reads only the first or the last token."""
    return net.linear(name, net.view(states.channels, 1, states), states.channels, outputs)


def _with_cache(net: Network, new: Node, cached: int, seen: int) -> Node:
    net.returned(new)
    if not cached:
        return new
    stored = net.vectors(f"{net.operators[new.place].name}.cache", new.channels, cached)
    return net.view(new.channels, seen, stored, new)
