"""Scenarios that need no files. Each is written as the command line's list of models."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class BuiltInScenario(NamedTuple):
    description: str
    duration: float  # seconds
    tenants: tuple[str, ...]


# Released: results name these, so a change needs a new name.
SCENARIOS: Mapping[str, BuiltInScenario] = MappingProxyType(
    {
        "glasses": BuiltInScenario(
            "AR glasses: periodic frames, and a model that follows another",
            0.2,
            (
                "mobilenet_v2:name=eyes:rate=60:deadline=5ms",
                "squeezenet:name=gaze:after=eyes:probability=0.5:weight=2",
                "mnasnet:name=hands:rate=45",
                "resnet50:name=depth:image_size=320:rate=30",
                "vit:name=scene:rate=30",
            ),
        ),
        "serving": BuiltInScenario(
            "a server: Poisson and bursty queries of very different sizes",
            0.25,
            (
                "resnet50:name=images:rate=60:arrivals=poisson:deadline=3x",
                "bert:name=search:rate=20:arrivals=poisson:deadline=3x",
                "dlrm:name=feed:batch=32:rate=200:arrivals=bursty:deadline=5ms",
            ),
        ),
        "assistant": BuiltInScenario(
            "a phone: a language model reads a prompt and writes 8 tokens while the camera runs",
            0.25,
            (
                "gpt2:name=prompt:rate=4:deadline=none",
                "gpt2:name=reply:sequence_length=1:after=prompt:repeats=8:deadline=200ms",
                "mobilenet_v2:name=camera:rate=60",
            ),
        ),
    }
)
