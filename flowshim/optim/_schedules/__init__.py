"""The schedulers behind optim.lr_scheduler."""
