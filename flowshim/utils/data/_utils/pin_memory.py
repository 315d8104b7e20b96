"""Moving a batch into page-locked memory."""

from typing import Any

from flowshim.utils.data._utils.collate import _map_container


def pin_memory(data: Any, device: Any = None) -> Any:
    return data.pin_memory() if hasattr(data, "pin_memory") else _map_container(pin_memory, data)
