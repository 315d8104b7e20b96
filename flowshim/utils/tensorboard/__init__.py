"""torch.utils.tensorboard. Like PyTorch's, it needs the tensorboard package."""

from flowshim.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "SummaryWriter"]
