"""Snapshots. docs/large-embeddings.md gives their format."""
