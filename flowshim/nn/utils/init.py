"""Building a module without initialising it."""

from typing import Any

import flowshim as fs


def skip_init(module_cls: Any, *args: Any, **kwargs: Any) -> Any:
    """The weights are initialised all the same, but the random stream is left where it was."""
    state = fs.get_rng_state()
    try:
        return module_cls(*args, **kwargs)
    finally:
        fs.set_rng_state(state)
