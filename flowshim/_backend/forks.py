"""Lets a forked child end. OneFlow's orderly shutdown waits for threads that only the parent has."""

import os
from types import ModuleType


def skip_shutdown_in_children(flow: ModuleType) -> None:
    environment = vars(flow)["__oneflow_global_unique_env"]
    shut_down = environment.switch_to_shutting_down

    def as_after_an_error(is_normal_exit: bool = True) -> None:
        shut_down(False)

    os.register_at_fork(after_in_child=lambda: setattr(environment, "switch_to_shutting_down", as_after_an_error))
