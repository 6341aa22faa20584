import pytest

from rsisr.errors import InputError
from rsisr.readers import open_scene


@pytest.fixture
def read():
    """All the pixels of a source, and their validity."""

    def read(source, *arguments, opener=open_scene, **options):
        with opener(source, *arguments, **options) as scene:
            return scene.read(scene.grid.box)

    return read


@pytest.fixture
def refusal(read):
    """The message that a source is refused with, which is always one line."""

    def refusal(source, *arguments, **options):
        with pytest.raises(InputError) as caught:
            read(source, *arguments, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
