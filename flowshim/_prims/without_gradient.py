"""Primitives whose results are outside autograd. An op that needs a gradient for one gives its own."""

import functools

from .._backend import C
from .._core.raw import untracked
from .define import Kernel
from .elementwise import with_room


def _untracked(kernel: Kernel) -> Kernel:
    return functools.partial(untracked, kernel)


equal = _untracked(with_room(C.broadcast_equal))
atan2 = _untracked(with_room(C.atan2))
floor_divide = _untracked(with_room(C.floor_divide))
fmod = _untracked(with_room(C.fmod))
less = _untracked(with_room(C.less))
less_equal = _untracked(with_room(C.less_equal))
logical_and = _untracked(with_room(C.logical_and))
logical_or = _untracked(with_room(C.logical_or))
logical_xor = _untracked(with_room(C.logical_xor))
not_equal = _untracked(with_room(C.not_equal))

arg_sort = _untracked(C.arg_sort)
argwhere = _untracked(C.argwhere)
ceil = _untracked(C.ceil)
clamp = _untracked(C.clamp)
cumsum = _untracked(C.cumsum)
dim_gather = _untracked(C.dim_gather)
floor = _untracked(C.floor)
gather = _untracked(C.gather)
isfinite = _untracked(C.isfinite)
isinf = _untracked(C.isinf)
isnan = _untracked(C.isnan)
local_all_reduce = _untracked(C.local_all_reduce)
logical_not = _untracked(C.logical_not)
reduce_all = _untracked(C.reduce_all)
reduce_any = _untracked(C.reduce_any)
reduce_max = _untracked(C.reduce_max)
reduce_min = _untracked(C.reduce_min)
rint = _untracked(C.rint)
scatter = _untracked(C.scatter)
scatter_add = _untracked(C.scatter_add)
searchsorted = _untracked(C.searchsorted)
slice_update = _untracked(C.slice_update)
trunc = _untracked(C.trunc)
unsorted_segment_sum = _untracked(C.unsorted_segment_sum)

# These take no tensor that could require a gradient.
empty = C.empty
one_embedding_embedding_put = C.one_embedding_embedding_put
one_embedding_lookup = C.one_embedding_lookup
one_embedding_unique_key_value_pair = C.one_embedding_unique_key_value_pair
rand = C.rand
randint = C.randint
randn = C.randn
randperm = C.randperm
recv = C.recv
send = C.send
