"""torch._dynamo. Nothing is compiled here; its other names are hints or stand-ins."""
