"""Running one model on several devices or ranks."""

from flowshim.nn.parallel.data_parallel import DataParallel, data_parallel
from flowshim.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]
