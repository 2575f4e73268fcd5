"""Argument validation, threads and atomic writes."""
