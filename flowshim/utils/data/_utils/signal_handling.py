"""For loaders that libraries build from PyTorch's parts. They also poll their workers, which finds a dead one."""

import signal


def _set_worker_signal_handlers() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _set_worker_pids(key: int, pids: tuple[int, ...]) -> None:
    pass


def _remove_worker_pids(key: int) -> None:
    pass


def _set_SIGCHLD_handler() -> None:
    pass
