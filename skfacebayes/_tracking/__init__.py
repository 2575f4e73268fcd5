"""Tracking faces through video frames."""
