"""The layers, each in the module where PyTorch has it."""

from flowshim.nn.modules.activation import *  # noqa: F403
from flowshim.nn.modules.adaptive import *  # noqa: F403
from flowshim.nn.modules.batchnorm import *  # noqa: F403
from flowshim.nn.modules.channelshuffle import *  # noqa: F403
from flowshim.nn.modules.container import *  # noqa: F403
from flowshim.nn.modules.conv import *  # noqa: F403
from flowshim.nn.modules.distance import *  # noqa: F403
from flowshim.nn.modules.dropout import *  # noqa: F403
from flowshim.nn.modules.flatten import *  # noqa: F403
from flowshim.nn.modules.fold import *  # noqa: F403
from flowshim.nn.modules.instancenorm import *  # noqa: F403
from flowshim.nn.modules.linear import *  # noqa: F403
from flowshim.nn.modules.loss import *  # noqa: F403
from flowshim.nn.modules.module import Module as Module
from flowshim.nn.modules.normalization import *  # noqa: F403
from flowshim.nn.modules.padding import *  # noqa: F403
from flowshim.nn.modules.pixelshuffle import *  # noqa: F403
from flowshim.nn.modules.pooling import *  # noqa: F403
from flowshim.nn.modules.rnn import *  # noqa: F403
from flowshim.nn.modules.sparse import *  # noqa: F403
from flowshim.nn.modules.transformer import *  # noqa: F403
from flowshim.nn.modules.upsampling import *  # noqa: F403

# Classes only: this package has a `utils` of its own, which must not replace nn.utils.
__all__ = [name for name in dir() if name[0].isupper()]
