"""Commands for those who work on flowshim. They are not installed."""
