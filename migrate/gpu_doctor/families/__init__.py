"""One family a file. Its `trials()` gives each trial with its name, and leaves the GPU alone until one is called."""
