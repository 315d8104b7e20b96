# needs: tianshou==0.5.1
"""DQN collects from two environments, and learns."""

import gymnasium
import numpy as np
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.policy import DQNPolicy
from tianshou.utils.net.common import Net

np.random.seed(0)
torch.manual_seed(0)
envs = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 2)
envs.seed(0)
net = Net((4,), 2, [16])
policy = DQNPolicy(net, torch.optim.Adam(net.parameters(), 0.01), estimation_step=3, target_update_freq=4)
policy.set_eps(0.2)
collector, result = Collector(policy, envs, VectorReplayBuffer(500, 2), exploration_noise=True), []
for _ in range(6):
    collector.collect(n_step=20)
    result.append(policy.update(16, collector.buffer)["loss"])
print("result:", result)
