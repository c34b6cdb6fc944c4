"""A language model's `config.json`: its settings, without those that could load anything."""

import dataclasses
import functools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from m3e_env.base.checks import whole_number
from m3e_env.base.errors import InputError, errors_at, import_extra, unknown_name
from m3e_env.files.text import shown
from m3e_env.workloads.language import MAX_TOKENS, decoder_run
from m3e_env.workloads.layer import MAX_BITS
from m3e_env.workloads.precision import PRECISION_OPTIONS, with_options, with_precision
from m3e_env.workloads.workload import Workload
from m3e_env.workloads.zoo.transformer import Decoder

_MOST_CHARACTERS = 2**22
_MOST_BLOCKS = 256
_MOST_EXPERTS = 4096
_DEFAULT_PROMPT = 128
_OPTIONS = ("sequence_length", "context")
# These can name code or kernels on a hub, or ask for a way of running that no chip's graph depends on.
_UNUSED = re.compile(
    r"_.*|auto_map|custom_pipelines|.*_implementation|quantization_config|(torch_)?dtype|use_cache|output_.*s"
    r"|return_dict|id2label|label2id|num_labels"
)
_DEPTH = re.compile(r"(num|n)_(hidden_)?layers?|decoder_layers")
_EXPERTS = re.compile(r"(moe_)?(num|n)_\w*experts")


def read_config(path: Path, text: str, options: Mapping[str, int]) -> Workload:
    """A prompt of `sequence_length` tokens, or one token with a `context`."""
    settings = _settings(path, text)
    folder = Path(os.path.normpath(path.absolute())).parent  # a hub's cache links the file to a nameless blob
    name = (folder.name if path.name.lower().startswith("config.") else "") or path.stem
    with errors_at(path):
        for option, value in options.items():
            if option not in _OPTIONS:
                raise unknown_name("option", option, [*_OPTIONS, *PRECISION_OPTIONS])
            whole_number(option, value, high=MAX_TOKENS)
        if len(options) > 1:
            raise InputError("give sequence_length for a prompt or context for one token, but not both")
        notices = []
        language = settings.get("text_config")
        if isinstance(language, dict):
            notices.append(f"{name}: only its language model is read, and no encoder of images or sound")
        decoder, unstated = _decoder(json.dumps(_plain(language if isinstance(language, dict) else settings)))
        if unstated:
            notices.append(
                f"{name}: {path.name} has no {', '.join(unstated)}, so its family's defaults are used"
            )
        tokens = 1 if "context" in options else options.get("sequence_length", _DEFAULT_PROMPT)
        label = with_options(name, options)
        model = decoder_run(decoder, label, tokens, options.get("context", 1) - 1)
        if bits := _stored_bits(settings):
            notices.append(f"{name}: its weights have {bits} bits, as its quantization_config says")
        return dataclasses.replace(
            with_precision(model, weight_bits=bits), name=label, notices=tuple(notices)
        )


@functools.lru_cache(maxsize=32)
def _decoder(settings: str) -> tuple[Decoder, list[str]]:
    import_extra("transformers", "transformers", "reading a config.json")
    from m3e_env.workloads.readers.hugging_face.blocks import decoder_of, unstated_sizes

    return decoder_of(json.loads(settings)), unstated_sizes(json.loads(settings))


def _settings(path: Path, text: str) -> dict[str, Any]:
    whole_number(f"{path}: the length of a config.json", len(text), high=_MOST_CHARACTERS)
    try:
        with errors_at(path):
            settings = json.loads(text, object_pairs_hook=_without_conflicts)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg}), or cut off; copy the model's config.json again"
        raise InputError(f"{path}, line {error.lineno}: {cause}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: a number in it is too long, or it is nested too deeply") from error
    if not isinstance(settings, dict) or not isinstance(settings.get("model_type"), str):
        raise InputError(f"{path}: not a language model's config.json, since it has no model_type")
    return settings


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise InputError(f"{shown(key)} is given twice, with different values; keep one")
    return found


def _plain(settings: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """Without what is `_UNUSED`, and with no size that would take long to build."""
    whole_number("the depth of its settings", depth, 0, 16)
    kept = {}
    for key, value in settings.items():
        if _DEPTH.fullmatch(key) and value is not None:
            whole_number(key, value, high=_MOST_BLOCKS)
        elif _EXPERTS.fullmatch(key) and isinstance(value, int):
            whole_number(key, value, 0, _MOST_EXPERTS)
        if not _UNUSED.fullmatch(key):
            kept[key] = _plain(value, depth + 1) if isinstance(value, dict) else value
    return kept


def _stored_bits(settings: dict[str, Any]) -> int | None:
    """As GPTQ, AWQ, MLX and bitsandbytes state them."""
    stated = settings.get("quantization_config")
    if not isinstance(stated, dict):
        return None
    if stated.get("bits") is not None:
        return whole_number("the bits of its quantization_config", stated["bits"], high=MAX_BITS)
    return next((bits for bits in (4, 8) if stated.get(f"load_in_{bits}bit")), None)
