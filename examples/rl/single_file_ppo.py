"""PPO in one file, in the manner of CleanRL: only PyTorch and the batched environment.

With the argument `online`, the same code learns to schedule a stream of requests.
"""

import sys

import comparison
import gymnasium
import numpy as np
import online_comparison
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from agents import policy_solver

ENVS, STEPS, UPDATES, EPOCHS, MINIBATCHES = 32, 30, 40, 4, 4
GAE_LAMBDA, CLIP, ENTROPY, LEARNING_RATE = 0.9, 0.2, 0.003, 2e-3
if sys.argv[1:] == ["online"]:
    task, ID, GAMMA, ARGUMENTS = online_comparison, "M3EOnline-v1", 0.98, {"window": 2, "objective": "antt"}
    SOLVER = {"environment": "online", "version": 1, "window": 2}
else:
    task, ID, GAMMA, ARGUMENTS, SOLVER = comparison, "M3E-v0", 1.0, {}, {}

torch.set_num_threads(1)
torch.manual_seed(0)
# With same-step autoreset every step is a real transition, so none has to be left out of the loss.
envs = gymnasium.make_vec(f"m3e_env:{ID}", ENVS, autoreset_mode="same_step", **task.PROBLEM, **ARGUMENTS)
inputs, choices = gymnasium.spaces.flatdim(envs.single_observation_space), envs.single_action_space.n


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


actor, critic = mlp(choices), mlp(1)
parameters = [*actor.parameters(), *critic.parameters()]
optimizer = torch.optim.Adam(parameters, LEARNING_RATE)


@torch.no_grad()
def collect(observation: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Play STEPS steps. Returns the observation that comes next, and the batch to learn from."""
    observations, actions = torch.empty(STEPS, ENVS, inputs), torch.empty(STEPS, ENVS, dtype=torch.long)
    log_probs, rewards, goes_on, advantages = torch.empty(4, STEPS, ENVS)
    for step in range(STEPS):
        policy = Categorical(logits=actor(observation))
        observations[step], actions[step] = observation, policy.sample()
        log_probs[step] = policy.log_prob(actions[step])
        following, reward, terminated, _, _ = envs.step(actions[step].numpy())  # it never truncates
        observation, rewards[step], goes_on[step] = map(torch.as_tensor, (following, reward, ~terminated))

    values = critic(torch.cat([observations, observation[None]])).squeeze(-1)
    advantage = torch.zeros(ENVS)
    for step in reversed(range(STEPS)):
        ahead = GAMMA * goes_on[step] * (values[step + 1] + GAE_LAMBDA * advantage)
        advantages[step] = advantage = rewards[step] + ahead - values[step]
    batch = observations, actions, log_probs, advantages, advantages + values[:-1]
    return observation, [column.flatten(0, 1) for column in batch]


def learn(
    observations: Tensor, actions: Tensor, log_probs: Tensor, advantages: Tensor, returns: Tensor
) -> None:
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(actions)).chunk(MINIBATCHES):
            policy = Categorical(logits=actor(observations[rows]))
            ratio = (policy.log_prob(actions[rows]) - log_probs[rows]).exp()
            gain = torch.min(ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows])
            value_loss = nn.functional.huber_loss(critic(observations[rows]).squeeze(-1), returns[rows])
            optimizer.zero_grad()
            (value_loss - gain.mean() - ENTROPY * policy.entropy().mean()).backward()
            nn.utils.clip_grad_norm_(parameters, 0.5)
            optimizer.step()


@torch.no_grad()
def logits(observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
    return actor(torch.as_tensor(observations)).numpy()


solver = policy_solver(logits, **SOLVER)
untrained = task.measure(solver)
latest = torch.as_tensor(envs.reset(seed=comparison.TRAINING_SEED)[0])
for _ in range(UPDATES):
    latest, rollouts = collect(latest)
    learn(*rollouts)
task.compare(task.measure(solver), untrained)
