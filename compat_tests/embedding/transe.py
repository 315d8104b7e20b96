"""TransE's loss, for any two tables."""

import numpy as np


def batches(entities, steps, seed=0):
    """Heads, relations, tails, and the corrupted heads and tails."""
    return np.random.default_rng(seed).integers(entities, size=(steps, 5, 12))


def margin_loss(torch, entities, relations, batch, device="cpu"):
    head, relation, tail, false_head, false_tail = torch.tensor(np.ascontiguousarray(batch), device=device)
    shift = relations(relation % 5)
    true = (entities(head) + shift - entities(tail)).norm(dim=1)
    false = (entities(false_head) + shift - entities(false_tail)).norm(dim=1)
    return (1 + true - false).relu().mean()
