"""torch.__config__: what the framework was built with."""

from ._backend import flow as _flow
from ._settings import get_num_interop_threads as _interop_threads
from ._settings import get_num_threads as _threads
from .torch_version import __version__ as _follows


def show() -> str:
    return f"flowshim, with the API of PyTorch {_follows}, computed by:\n  - OneFlow {_flow.__version__}\n"


def parallel_info() -> str:
    return f"flowshim:\n\tget_num_threads() : {_threads()}\n\tget_num_interop_threads() : {_interop_threads()}\n"
