"""Training a model. `fit.py` is the entry point, and `recipes/` has the settings."""
