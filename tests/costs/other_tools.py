"""The layers that SCALE-Sim and ZigZag priced, beside our costs. Run it to print the docs' figures."""

import csv
import math
import sys
from pathlib import Path

import numpy as np

from m3e_env import Core, Layer
from tests.costs.layers import bytes_moved, price


def read_rows(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return [{key: float(cell) if cell[0].isdigit() else cell for key, cell in row.items()} for row in rows]


def against_scalesim(folder):
    """For each row: our cycles over theirs, our bytes over theirs, and how full their fuller buffer is."""
    found = []
    for row in read_rows(folder / "scalesim_costs.csv"):
        high, wide, *taps, inputs, filters, stride = (int(row[key]) for key in [*"HWRSCK", "stride"])
        output = [math.ceil((side - tap) / stride) + 1 for side, tap in zip((high, wide), taps, strict=True)]
        layer = Layer("conv", filters, inputs, input=(high, wide), filter=taps, output=output, stride=stride)
        usable_kb = (row["ifmap_kb"] + row["filter_kb"] + row["ofmap_kb"]) / 2  # it double-buffers
        array = f"systolic-{row['dataflow']}", int(row["rows"]), int(row["cols"])
        ours = price([layer], [Core(*array, buffer_kb=size) for size in (1e6, usable_kb)], "traffic-v2")
        theirs = row["dram_ifmap_reads"] + row["dram_filter_reads"] + math.prod(output) * filters
        held = high * wide * inputs / row["ifmap_kb"], math.prod(taps) * inputs * filters / row["filter_kb"]
        cycles, moved = ours.latency[0, 0], round(bytes_moved(ours)[0, 1])
        found.append((cycles / row["cycles"], moved / theirs, max(held) / 512))
    return np.array(found).T


def against_zigzag(folder, model, buffer_kb, psum_bits):
    """Our bytes over theirs, and our cycles over their ideal ones."""
    rows = read_rows(folder / "zigzag_costs.csv")
    rows = [row for row in rows if row["buffer_kb"] == buffer_kb and row["psum_bits"] in psum_bits]
    layers = []
    for row in rows:
        options = {key: int(row[key]) for key in ("stride", "padding", "groups", "psum_bits")}
        filters, inputs, *sides = (int(row[key]) for key in "KCHWRS")
        layers.append(Layer.conv(filters, inputs, sides[:2], sides[2:], **options))
    ours = price(layers, [Core("nvdla", 32, 64, buffer_kb=buffer_kb)], model)
    theirs = np.array([(row["dram_bytes"], row["ideal_cycles"]) for row in rows])
    return bytes_moved(ours)[:, 0] / theirs[:, 0], ours.latency[:, 0] / theirs[:, 1]


def spread(ratios):
    return "{} rows: median {:.3f} ({:.2f} to {:.2f})".format(
        len(ratios), *np.percentile(ratios, [50, 0, 100])
    )


if __name__ == "__main__":
    data = Path(sys.argv[1])
    cycles, moved, fullness = against_scalesim(data)
    print("SCALE-Sim cycles,", spread(cycles))
    for name, rows in {"fit": fullness <= 1, "do not fit": fullness > 1}.items():
        print(f"SCALE-Sim bytes where operands {name},", spread(moved[rows]), sum(moved[rows] == 1), "equal")
    for buffer_kb, bits in [(146, 8), (146, 32), (16, 8)]:
        for model in ("traffic", "traffic-v2"):
            moved, cycles = against_zigzag(data, model, buffer_kb, [bits])
            print(
                f"ZigZag, {buffer_kb} KB, {bits} bits, {model}: bytes",
                spread(moved),
                "cycles",
                spread(cycles),
            )
