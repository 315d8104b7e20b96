"""One family of trials a file. Its `trials()` gives each with its name, and leaves the GPU alone until one is called."""
