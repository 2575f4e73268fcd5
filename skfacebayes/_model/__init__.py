"""Predictors, stages, the model that lists them, and its file format."""
