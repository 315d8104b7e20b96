"""Derives flowshim/_standins/catalog.txt, the list of PyTorch's names, from the PyTorch that is installed."""
