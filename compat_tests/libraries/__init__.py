"""Small jobs on other people's libraries, run on PyTorch and on flowshim. `make libraries` starts them."""
