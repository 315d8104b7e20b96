"""Makes a class of pipes a method of all others."""

from typing import TypeVar

from flowshim.utils.data.datapipes.datapipe import IterDataPipe, MapDataPipe

Kind = TypeVar("Kind", bound=type)


class functional_datapipe:
    def __init__(self, name: str, enable_df_api_tracing: bool = False) -> None:
        self.name = name

    def __call__(self, cls: Kind) -> Kind:
        for base in (IterDataPipe, MapDataPipe):
            if issubclass(cls, base):
                base.register_datapipe_as_function(self.name, cls)
        return cls
