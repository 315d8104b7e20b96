"""Ops that are known by a name and a schema: those of torch.library, and torch.ops.aten."""
