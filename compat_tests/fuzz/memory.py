"""Which elements PyTorch's tensors share. It leaves the result of an overlapping write undefined."""


def _places(tensor):
    places = [tensor.storage_offset()]
    for size, stride in zip(tensor.shape, tensor.stride()):
        places = [place + i * stride for place in places for i in range(size)]
    return places


def overlaps_itself(tensor):
    return not tensor.is_contiguous() and len(set(_places(tensor))) < tensor.numel()


def overlap(first, second):
    if first.untyped_storage().data_ptr() != second.untyped_storage().data_ptr():
        return False
    return not set(_places(first)).isdisjoint(_places(second))
