"""torch.utils.data.datapipes: the base classes that libraries build on, and the plainest pipes."""
