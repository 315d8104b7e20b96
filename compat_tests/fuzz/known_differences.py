"""The seeds below 500 on which flowshim still differs, by the start of the fuzzer's name for the difference."""

KNOWN = {
    # A view does not take `requires_grad` from its base: under no_grad, or when the base's changes later.
    "requires_grad": [14, 15, 42, 83, 91, 117, 164, 176, 250, 297, 361, 457, 461, 475],
    "raises RuntimeError: can't retain_grad": [36, 332],
    "raises RuntimeError: One of the differentiated Tensors": [37, 51, 70, 200, 247, 266, 305, 414, 490],
    "raises RuntimeError: element _ of tensors does not require grad": [78, 208, 222],
    "raises RuntimeError: cannot register a hook": [186, 438],
    "does not raise RuntimeError: a view of a leaf Variable": [104],
    # After a write, PyTorch takes a view's path anew from its base.
    "does not raise RuntimeError: Output _ of": [90, 134, 493, 494],
    "grad": [49, 258],
    # A gradient is never of a subclass.
    "type": [273, 359, 434, 435, 496],
    # With create_graph, a gradient that depends on no leaf does not require grad.
    "grad.requires_grad": [314],
    # A cast of an expanded tensor orders its dimensions otherwise.
    "strides": [342],
}  # fmt: skip
