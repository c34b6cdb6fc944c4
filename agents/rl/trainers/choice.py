"""From an algorithm's name to its trainer."""

from agents.rl.config import TrainingConfig
from agents.rl.own_code import Additions
from agents.rl.trainers.es import ESTrainer
from agents.rl.trainers.es_own import OwnESTrainer
from agents.rl.trainers.group import GroupTrainer
from agents.rl.trainers.sb3 import SB3Trainer
from agents.rl.trainers.trainer import Trainer
from m3e_env.generation.groups import InstanceGenerator


def new_trainer(config: TrainingConfig, generator: InstanceGenerator, additions: Additions) -> Trainer:
    if config.algo != "es":
        return (GroupTrainer if config.algo == "group" else SB3Trainer)(config, generator, additions)
    compiled = additions == Additions() and config.gamma == 1
    return (ESTrainer if compiled else OwnESTrainer)(config, generator, additions)
