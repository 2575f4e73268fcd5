"""Detecting faces in an image, and the detections."""
