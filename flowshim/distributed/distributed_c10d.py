"""Where PyTorch defines its collectives, and programs sometimes import them from."""

from flowshim.distributed import *  # noqa: F403
from flowshim.distributed._group import ProcessGroup, resolve


def _get_default_group() -> ProcessGroup:
    return resolve(None)
