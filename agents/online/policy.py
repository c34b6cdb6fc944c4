"""`online-policy`: the online network as a solver, with shipped weights for each objective."""

import functools
import hashlib
import itertools
from pathlib import Path

import numpy as np

from agents.online.lookahead import play_ahead
from agents.online.network import packed, play
from agents.online.scheduler import OnlineSolver, Player, played_out
from agents.rl.policy.checkpoint import Checkpoint, load_checkpoint
from m3e_env import InputError, Instance, SampleCounter
from m3e_env.base.checks import whole_number
from m3e_env.base.random_stream import new_stream
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.files.storage import PathLike
from m3e_env.problem.objectives import OBJECTIVES, objective_named

PRETRAINED = Path(__file__).parent / "pretrained"
_TRAINED_FOR = ("misses", "tardiness", "antt", "makespan")
_MOST_LOOKAHEAD = 10**7
_TEMPERATURES = (1.0, 2.0)  # of the drawn passes, in turn


def shipped_for(objective: str) -> Path:
    """The weights for an objective. One that has none takes those of its kind."""
    if objective not in _TRAINED_FOR:
        objective = "antt" if objective_named(objective).of_requests else "makespan"
    return PRETRAINED / f"{objective}.safetensors"


class OnlinePolicy(OnlineSolver):
    """Starts the legal pair that a small network scores highest, or waits if none is above zero.

    On an instance that is known in full from its start, each sample after the first is a drawn pass.

    Args:
        path: A training run's folder or its checkpoint. By default, the shipped weights for the objective,
            which never leave every core idle while a job is ready. Others wait as they did in training.
        lookahead: About the most decisions that it may rehearse before it takes one. 0 rehearses none.
    """

    name = "online-policy"
    default_samples = 1
    online = True  # a further pass needs nothing that the first could not see
    supported_features = OnlineSolver.supported_features

    def __init__(self, path: PathLike | Checkpoint | None = None, lookahead: int = 0) -> None:
        self._lookahead = whole_number("lookahead", lookahead, 0, _MOST_LOOKAHEAD)
        self._is_own = self.may_idle = path is not None
        own = None if path is None else load_checkpoint(path)
        if own is not None and (own.environment != "online" or own.network is not None):
            raise InputError(
                "online-policy takes M3E's own network, trained on scenarios; "
                "for any other, give the run's folder as the solver's name"
            )
        self._checkpoints = {name: own or _shipped(shipped_for(name)) for name in OBJECTIVES}
        first, *others = dict.fromkeys(self._checkpoints.values())
        self.version, self.fingerprint = first.env_version, first.fingerprint
        self.training = first.training.in_all()
        for other in others:
            self.fingerprint = hashlib.sha256(f"{self.fingerprint} {other.fingerprint}".encode()).hexdigest()[
                :32
            ]
            for name in ("steps", "episodes", "seconds"):
                self.training[name] += other.training.in_all()[name]

    def window_for(self, objective: str) -> int | None:
        return self._checkpoints[objective].window

    def player(self, instance: Instance, objective: str, rng: np.random.Generator) -> Player:
        blocks = packed(self._checkpoints[objective].weights)
        if not self._lookahead:
            return self._as_trained(objective, functools.partial(play, blocks))
        seed = int(rng.integers(2**32))
        return self._as_trained(objective, functools.partial(play_ahead, blocks, self._lookahead, seed))

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        super().search(instance, counter, rng)
        if not counter.remaining or not is_known_in_full(instance):
            return
        blocks = packed(self._checkpoints[counter.objective].weights)
        stream, least = new_stream(int(rng.integers(2**63))), objective_named(counter.objective).least
        episodes, first = self.episode_of(instance, counter.objective), np.zeros(1, np.int64)
        for temperature in itertools.cycle(_TEMPERATURES):
            if not counter.remaining or counter.best_value <= least:
                return
            episodes.start(first, instance, None, owner=0)
            drawn = functools.partial(play, blocks, temperature=temperature, stream=stream)
            played_out(episodes, self._as_trained(counter.objective, drawn))
            counter.score(episodes.mapping(0))

    def _as_trained(self, objective: str, player: Player) -> Player:
        """The extended features depend on the objective, so a user's policy gets those of its own."""
        checkpoint = self._checkpoints[objective]
        if not self._is_own or checkpoint.view.observation != "extended":
            return player

        def with_own_features(episodes: OnlineEpisodes, limit: int) -> int:
            episodes.describe_for(checkpoint.objective)
            return player(episodes, limit)

        return with_own_features


@functools.cache
def _shipped(path: Path) -> Checkpoint:
    return load_checkpoint(path)


def is_known_in_full(instance: Instance) -> bool:
    """Whether a scheduler sees every request at its first decision, and its forecast is the truth."""
    graph = instance.graph
    has_ready_job = np.bincount(graph.request, np.diff(graph.first_predecessor) == 0) > 0
    return bool(instance.forecast is None and np.ptp(graph.arrival) == 0 and has_ready_job.all())
