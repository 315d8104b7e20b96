"""torch.multiprocessing.reductions. Importing flowshim has already told the pickler how to send a tensor."""

from multiprocessing.reduction import ForkingPickler

__all__ = ["ForkingPickler"]
