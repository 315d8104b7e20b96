"""The ops that move elements about, or add them up, and which of their parameters hold the elements."""

_NAMES = {
    ("input",): """repeat tile repeat_interleave flip fliplr flipud roll rot90 tril triu diag_embed diag diagflat
        index_select gather take take_along_dim masked_select pixel_shuffle pixel_unshuffle channel_shuffle F.unfold
        fft.fftshift fft.ifftshift combinations""",
    ("tensors",): "cat stack hstack vstack dstack column_stack block_diag meshgrid cartesian_prod",
    ("input", "value"): "masked_fill index_fill constant_pad_nd F.pad",
    ("input", "source"): "index_copy put masked_scatter",
    ("input", "src", "value"): "scatter",
    ("input", "other"): "where",
    ("self", "other"): "Tensor.where",
    ("weight",): "F.embedding embedding",
}
MOVES = {name: parameters for parameters, names in _NAMES.items() for name in names.split()}
