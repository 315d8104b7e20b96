"""`python -m flowshim._native` compiles the kernels ahead of their first use, and says which are in use."""

from . import status

print(status())
