"""torch.__future__. Modules convert their parameters in place, as PyTorch's do by default."""

from ._core.errors import refuse as _refuse


def get_overwrite_module_params_on_conversion() -> bool:
    return False


def get_swap_module_params_on_conversion() -> bool:
    return False


def set_overwrite_module_params_on_conversion(value: bool) -> None:
    if value:
        _refuse("set_overwrite_module_params_on_conversion(True)", "parameters are converted in place")


def set_swap_module_params_on_conversion(value: bool) -> None:
    if value:
        _refuse("set_swap_module_params_on_conversion(True)", "parameters are converted in place")
