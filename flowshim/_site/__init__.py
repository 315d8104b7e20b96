"""On PYTHONPATH, this folder redirects `import torch` in new interpreters."""
