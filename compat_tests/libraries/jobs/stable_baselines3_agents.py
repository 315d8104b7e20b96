# needs: stable-baselines3==2.9.2
"""PPO, SAC and DQN learn, and are saved and loaded."""

import numpy as np
from stable_baselines3 import DQN, PPO, SAC

small = dict(seed=0, device="cpu")
agents = [
    PPO("MlpPolicy", "CartPole-v1", n_steps=64, batch_size=32, n_epochs=2, policy_kwargs={"net_arch": [16]}, **small),
    SAC("MlpPolicy", "Pendulum-v1", learning_starts=100, batch_size=16, policy_kwargs={"net_arch": [16]}, **small),
    DQN("MlpPolicy", "CartPole-v1", learning_starts=50, batch_size=16, policy_kwargs={"net_arch": [16]}, **small),
]
result = []
for agent in agents:
    agent.learn(128).save("agent.zip")
    loaded = type(agent).load("agent.zip", device="cpu")
    action, _ = loaded.predict(np.full(agent.observation_space.shape, 0.1, np.float32), deterministic=True)
    result += [float(np.sum(action)), float(np.abs(loaded.policy.parameters_to_vector()).sum())]
print("result:", result)
