"""Pyramids of several images, as the sampling kernels take them in training."""

from skfacebayes._image.pyramid import Pyramid


def make_pyramid(images):
    """Build the pyramid of greyscale uint8 `images`."""
    pyramid = Pyramid.allocate([image.shape for image in images])
    for index, image in enumerate(images):
        pyramid.get_octave(0, index)[:] = image
    pyramid.compute_octaves()
    return pyramid
