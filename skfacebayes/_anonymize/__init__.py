"""Anonymizing the faces in images, videos and files."""
