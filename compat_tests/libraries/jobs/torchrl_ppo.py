# needs: torchrl==0.15.0 gymnasium==1.4.0
"""PPO learns from rollouts in a replay buffer."""

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymEnv, StepCounter, TransformedEnv
from torchrl.modules import ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

torch.manual_seed(0)
env = TransformedEnv(GymEnv("Pendulum-v1"), StepCounter())
env.set_seed(0)
net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2), NormalParamExtractor())
head = TensorDictModule(net, ["observation"], ["loc", "scale"])
actor = ProbabilisticActor(head, ["loc", "scale"], distribution_class=TanhNormal, return_log_prob=True)
critic = ValueOperator(nn.Linear(3, 1), ["observation"])
objective, buffer = ClipPPOLoss(actor, critic), ReplayBuffer(storage=LazyTensorStorage(64))
optimizer, result = torch.optim.Adam(objective.parameters(), 0.01), []
for _ in range(3):
    with torch.no_grad():
        buffer.extend(GAE(gamma=0.9, lmbda=0.9, value_network=critic)(env.rollout(16, actor)))
    losses = objective(buffer.sample(8))
    optimizer.zero_grad()
    (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
    optimizer.step()
    result += [losses["loss_objective"].item(), losses["loss_critic"].item()]
print("result:", result)
