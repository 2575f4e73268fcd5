import pytest


@pytest.fixture(scope="module")
def scene(astronaut):
    """A 144x192 image with one face."""
    return astronaut[:288:2, 60:444:2]
