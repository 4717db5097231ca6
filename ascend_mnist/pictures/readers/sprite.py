"""The sprite is now read and written in `pictures.formats`."""

from ascend_mnist.pictures.formats import write_sprite

__all__ = ["write_sprite"]
