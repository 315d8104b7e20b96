"""torchvision's compiled ops, written anew. torch.ops.load_library defines them in the place of its files."""
