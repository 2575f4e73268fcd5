"""Axis-aligned and rotated boxes."""
