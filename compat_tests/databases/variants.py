"""The questions that are put to PyTorch's databases, by the names that they have in test ids."""

import warnings
from functools import partial

import torch

from compat_tests.databases import autocast_trials, layout_trials, module_trials
from compat_tests.databases.operator_trials import (
    hooks_before_a_write,
    in_its_first_dtype,
    second_derivatives,
    shapes_on_meta,
    values_and_gradients,
    writes_before_backward,
    writes_through_data,
    zeros_or_none,
)
from compat_tests.databases.samples import operators
from compat_tests.devices import drawing_as_the_cpu
from compat_tests.workers import portable

SAMPLES = 3  # of each entry, in the tests
# name -> the database, and what makes the trials of one entry
VARIANTS = {
    "float32": (operators, values_and_gradients),
    "strided": (operators, partial(in_its_first_dtype, strided=True)),
    "method": (operators, partial(in_its_first_dtype, form="method")),
    "inplace": (operators, partial(in_its_first_dtype, form="inplace")),
    "int64": (operators, partial(values_and_gradients, dtype=torch.int64)),
    "float16": (operators, partial(values_and_gradients, dtype=torch.float16)),
    "bfloat16": (operators, partial(values_and_gradients, dtype=torch.bfloat16)),
    "autocast": (operators, autocast_trials.of_operator),
    "complex64": (operators, partial(values_and_gradients, dtype=torch.complex64)),
    "int16": (operators, partial(values_and_gradients, dtype=torch.int16)),
    "meta": (operators, shapes_on_meta),
    "second": (operators, second_derivatives),
    "overwritten": (operators, writes_before_backward),
    "mixed": (operators, writes_through_data),
    "mixed_twice": (operators, partial(writes_through_data, twice=True)),
    "hooked": (operators, hooks_before_a_write),
    "zeros": (operators, zeros_or_none),
    "layout": (operators, layout_trials.of_operator),
    "module": (module_trials.modules, module_trials.of_module),
    "module_mixed": (module_trials.modules, module_trials.writes_to_weights),
    "module_layout": (module_trials.modules, layout_trials.of_module),
    "optimizer": (module_trials.optimizers, module_trials.of_optimizer),
}
OF_OPERATORS = [variant for variant, (database, _) in VARIANTS.items() if database is operators]
OF_CLASSES = [variant for variant in VARIANTS if variant not in OF_OPERATORS]


def names(variant):
    return list(VARIANTS[variant][0]())


def trials(variant, name, count=SAMPLES):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(VARIANTS[variant][1](name, count))


def failures(variant, name, count=SAMPLES, device="cpu"):
    """The error of each sample that fails. All of them run, so that a known gap in one hides no fault in another."""
    found, errors = trials(variant, name, count) or trials(variant, name), []
    if not found:
        raise LookupError(f"PyTorch runs no {variant} sample of {name}, so nothing was compared")
    with warnings.catch_warnings(), drawing_as_the_cpu(device):
        warnings.simplefilter("ignore")
        for trial in found:
            try:
                trial(device)
            except Exception as error:
                errors.append(error)
    return errors


def portable_failures(variant, name, count, device):
    """For a caller in another process."""
    return [portable(error) for error in failures(variant, name, count, device)]
