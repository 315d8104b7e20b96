# needs: tensorly==0.9.0
"""Five decompositions of one tensor."""

import tensorly as tl
import torch
from tensorly import decomposition

tl.set_backend("pytorch")
torch.manual_seed(0)
data = torch.rand(6, 7, 5, dtype=torch.float64)
rebuilt = [
    tl.cp_to_tensor(decomposition.parafac(data, 3, n_iter_max=10, random_state=0)),
    tl.cp_to_tensor(decomposition.non_negative_parafac(data, 3, n_iter_max=10, init="random", random_state=0)),
    tl.tucker_to_tensor(decomposition.tucker(data, [3, 3, 2], n_iter_max=10)),
    tl.tt_to_tensor(decomposition.tensor_train(data, [1, 3, 3, 1])),
    decomposition.robust_pca(data, n_iter_max=10, verbose=0)[0],
]
print("result:", [tl.norm(data - each).item() for each in rebuilt])
