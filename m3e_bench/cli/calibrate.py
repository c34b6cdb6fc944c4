"""`m3e calibrate`: fit a chip's constants to whole-model timings."""

import dataclasses
import json
import shlex
from pathlib import Path
from typing import Annotated

from m3e_bench.cli.options import BandwidthOption, JsonOption, PlatformOption, comma_list, flag, switch

_MeasuredOption = Annotated[
    Path,
    flag(
        "FILE",
        "A CSV with the columns model, and latency_ms (one request alone) or fps (every core busy). "
        "For language models: prompt, tokens, ttft_ms and tokens_per_s.",
    ),
]
_OutOption = Annotated[
    Path | None,
    flag(
        "FILE",
        "The platform file to write. A picture of predicted against measured goes beside it, as a PNG.",
        "only print",
    ),
]
_FitOption = Annotated[
    str | None,
    flag(
        "NAMES",
        "The constants to fit, of efficiency, port, overhead, bandwidth and vector_lanes. "
        "With none, the chip is only held against the timings.",
        "those that the timings call for",
    ),
]
_ReplaceOption = Annotated[bool, switch("--overwrite", "Replace the platform file and its picture.")]


def calibrate(
    platform: PlatformOption,
    measured: _MeasuredOption,
    out: _OutOption = None,
    fit: _FitOption = None,
    bandwidth: BandwidthOption = None,
    overwrite: _ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit a chip's constants to a few whole-model timings."""
    from m3e_bench.evaluation.calibration import calibration_data, calibration_text, file_comment
    from m3e_bench.plain_text import printable
    from m3e_env import InputError, calibration
    from m3e_env.platform_file import resolve_platform, write_platform

    if out is not None:
        if out.suffix.lower() != ".toml":
            raise InputError(f"--out is a platform file, such as fitted.toml, not {out}")
        for path in (out, out.with_suffix(".png")):
            if path.exists() and not overwrite:
                raise InputError(f"{path}: already exists; choose another name, or pass --overwrite")
    names = None if fit is None else [name.lower() for name in comma_list(fit)]
    chip = resolve_platform(platform, bandwidth)
    result = calibration.calibrate(
        chip, calibration.read_timings(measured), [] if names == ["none"] else names
    )
    if out is not None:
        from m3e_env.plots.calibration import calibration_figure
        from m3e_env.plots.saving import save_figure

        flags = {"--platform": platform, "--bandwidth": bandwidth, "--measured": measured, "--fit": fit}
        words = [str(word) for pair in flags.items() if pair[1] is not None for word in pair]
        command = shlex.join(["m3e", "calibrate", *words, "--out", str(out)])
        # It takes its file's name, so that results tell it from the chip that was given.
        write_platform(
            out, dataclasses.replace(result.platform, name="custom"), file_comment(result, command)
        )
        save_figure(
            calibration_figure(result, f"{chip.name} against {measured.name}"), out.with_suffix(".png")
        )
    if as_json:
        print(json.dumps({"format": "m3e-calibration", "version": 1, **calibration_data(result)}))
        return
    print(calibration_text(result, chip))
    if out is not None:
        print(printable(f"Wrote {out} and {out.with_suffix('.png')}."))
