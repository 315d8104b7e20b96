"""torch.nn: layers, losses and containers."""

from flowshim.nn import _graph, attention, common_types, functional, init, modules, parallel, parameter, utils  # noqa: F401
from flowshim.nn.modules import *  # noqa: F403
from flowshim.nn.modules import Module as Module
from flowshim.nn.parallel import DataParallel as DataParallel
from flowshim.nn.parameter import Buffer as Buffer
from flowshim.nn.parameter import Parameter as Parameter
from flowshim.nn.parameter import UninitializedBuffer as UninitializedBuffer
from flowshim.nn.parameter import UninitializedParameter as UninitializedParameter

_graph.install()
