"""Image arrays: validation, greyscale and chroma planes, pyramids and tiles."""
