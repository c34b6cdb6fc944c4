"""Image classifiers that are one chain of blocks. All end in ImageNet's classes."""

from m3e_env.workloads.zoo.network import Maps, Network, concatenated
from m3e_env.workloads.zoo.transformer import Transformer

CLASSES = 1000


def resnet50(net: Network, image_size: int) -> None:
    maps = net.conv("stem", Maps(3, image_size), 64, 7, stride=2).pooled(3, 2, padding=1)
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 1):
        for block in range(1, blocks + 1):
            name, stride = f"stage{stage}.{block}", 2 if block == 1 and stage > 1 else 1
            inner = net.conv(f"{name}.reduce", maps, width)
            inner = net.conv(f"{name}.conv", inner, width, 3, stride=stride)
            inner = net.conv(f"{name}.expand", inner, 4 * width)
            if block == 1:
                shortcut = net.conv(f"{name}.shortcut", maps, 4 * width, stride=stride)
                inner = inner._replace(sources=inner.sources + shortcut.sources)
            maps = inner
    net.linear("classifier", maps.channels, CLASSES)


def vgg16(net: Network, image_size: int) -> None:
    maps = Maps(3, image_size)
    for stage, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for index in range(1, depth + 1):
            maps = net.conv(f"stage{stage}.conv{index}", maps, width, 3)
        maps = maps.pooled(2, 2)
    net.mlp("classifier", maps.channels * maps.size**2, 4096, 4096, CLASSES)


def mobilenet_v2(net: Network, image_size: int) -> None:
    stages = [
        (1, 3, 16, 1, 1),
        (6, 3, 24, 2, 2),
        (6, 3, 32, 3, 2),
        (6, 3, 64, 4, 2),
        (6, 3, 96, 3, 1),
        (6, 3, 160, 3, 2),
        (6, 3, 320, 1, 1),
    ]
    _inverted_residuals(net, image_size, stages)


def mnasnet(net: Network, image_size: int) -> None:
    stages = [
        (1, 3, 16, 1, 1),
        (3, 3, 24, 3, 2),
        (3, 5, 40, 3, 2),
        (6, 5, 80, 3, 2),
        (6, 3, 96, 2, 1),
        (6, 5, 192, 4, 2),
        (6, 3, 320, 1, 1),
    ]
    _inverted_residuals(net, image_size, stages)


def _inverted_residuals(net: Network, image_size: int, stages: list[tuple[int, int, int, int, int]]) -> None:
    maps = net.conv("stem", Maps(3, image_size), 32, 3, stride=2)
    for stage, (expansion, filter, width, blocks, stride) in enumerate(stages, 1):
        for block in range(1, blocks + 1):
            name = f"stage{stage}.{block}"
            if expansion > 1:
                maps = net.conv(f"{name}.expand", maps, expansion * maps.channels)
            maps = net.depthwise(f"{name}.depthwise", maps, filter, stride if block == 1 else 1)
            maps = net.conv(f"{name}.project", maps, width)
    maps = net.conv("head", maps, 1280)
    net.linear("classifier", maps.channels, CLASSES)


def shufflenet(net: Network, image_size: int) -> None:
    maps = net.conv("stem", Maps(3, image_size), 24, 3, stride=2).pooled(3, 2, padding=1)
    for stage, (width, blocks) in enumerate([(136, 4), (272, 8), (544, 4)], 1):
        for block in range(1, blocks + 1):
            name = f"stage{stage}.{block}"
            # A stage's first block is concatenated with its pooled input, so it computes only the rest.
            channels, stride = (width - maps.channels, 2) if block == 1 else (width, 1)
            inner = net.conv(f"{name}.group1", maps, channels, groups=4)
            inner = net.depthwise(f"{name}.depthwise", inner, 3, stride)
            inner = net.conv(f"{name}.group2", inner, channels, groups=4)
            maps = inner._replace(channels=width)
    net.linear("classifier", maps.channels, CLASSES)


def squeezenet(net: Network, image_size: int) -> None:
    maps = net.conv("stem", Maps(3, image_size), 64, 3, stride=2, padded=False)
    for stage, widths in enumerate([(16, 16), (32, 32), (48, 48, 64, 64)], 1):
        maps = maps.pooled(3, 2)
        for block, width in enumerate(widths, 1):
            name = f"stage{stage}.{block}"
            squeezed = net.conv(f"{name}.squeeze", maps, width)
            maps = concatenated(
                net.conv(f"{name}.expand1x1", squeezed, 4 * width),
                net.conv(f"{name}.expand3x3", squeezed, 4 * width, 3),
            )
    net.conv("classifier", maps, CLASSES)


def vit(net: Network, image_size: int) -> None:
    shape = Transformer(depth=12, width=768, heads=12, hidden=3072)
    patches = net.conv("patches", Maps(3, image_size), shape.width, 16, stride=16, padded=False)
    tokens = patches.size**2 + 1  # one more token carries the class
    shape.stack(net, "block", tokens, after=patches.sources)
    net.linear("classifier", shape.width, CLASSES)
