"""Autograd, on OneFlow's nodes: what they save, what flowshim adds to them, and the backward pass."""
