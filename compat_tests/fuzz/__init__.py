"""A seeded fuzzer of whole programs, with PyTorch as the oracle. See docs/fuzzing.md."""
