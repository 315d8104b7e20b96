"""The parts of the DataLoader."""

import atexit

from flowshim.utils.data._utils import collate, fetch, pin_memory, signal_handling, worker

__all__ = ["collate", "fetch", "pin_memory", "signal_handling", "worker"]

python_exit_status = False  # libraries' loaders leave their workers alone once it is set
atexit.register(globals().update, python_exit_status=True)
