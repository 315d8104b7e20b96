"""Rewrites a PyTorch project's source. Imports neither framework, so it starts at once on any Python."""
