"""torch.utils.model_zoo: the older spelling of torch.hub."""

from ..hub import load_state_dict_from_url as load_url
from ..hub import tqdm

__all__ = ["load_url", "tqdm"]
