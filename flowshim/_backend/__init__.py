"""The one door to OneFlow."""

from typing import Any

from .forks import skip_shutdown_in_children
from .loading import load_oneflow

flow: Any = load_oneflow()
C: Any = flow._C
internal: Any = flow._oneflow_internal
skip_shutdown_in_children(flow)
