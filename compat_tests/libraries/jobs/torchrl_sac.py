# needs: torchrl==0.15.0 gymnasium==1.4.0
"""SAC learns with two critics under `vmap`."""

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

torch.manual_seed(0)
env = GymEnv("Pendulum-v1")
env.set_seed(0)
head = TensorDictModule(nn.Sequential(nn.Linear(3, 2), NormalParamExtractor()), ["observation"], ["loc", "scale"])
actor = ProbabilisticActor(head, ["loc", "scale"], spec=env.action_spec, distribution_class=TanhNormal)
objective = SACLoss(actor, ValueOperator(MLP(4, 1, num_cells=[16]), ["observation", "action"]))  # it maps two critics
follower, buffer = SoftUpdate(objective, tau=0.2), TensorDictReplayBuffer(storage=LazyTensorStorage(64), batch_size=8)
optimizer, result = torch.optim.Adam(objective.parameters(), 0.05), []
for _ in range(4):
    with torch.no_grad():
        buffer.extend(env.rollout(16, actor))
    losses = objective(buffer.sample())
    optimizer.zero_grad()
    (losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]).backward()
    optimizer.step()
    follower.step()
    result += [losses["loss_actor"].item(), losses["loss_qvalue"].item()]
print("result:", result)
