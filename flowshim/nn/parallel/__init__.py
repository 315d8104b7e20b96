"""Running one model on several devices or ranks."""

from flowshim.nn.parallel.data_parallel import DataParallel, data_parallel
from flowshim.nn.parallel.distributed import DistributedDataParallel
from flowshim.nn.parallel.parallel_apply import parallel_apply
from flowshim.nn.parallel.replicate import replicate
from flowshim.nn.parallel.scatter_gather import gather, scatter

__all__ = [
    "DataParallel",
    "DistributedDataParallel",
    "data_parallel",
    "gather",
    "parallel_apply",
    "replicate",
    "scatter",
]
