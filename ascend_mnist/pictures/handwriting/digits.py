"""Moved to `pictures.handwriting`."""

from ascend_mnist.pictures.handwriting import WORKING_SIDE, to_mnist

__all__ = ["WORKING_SIDE", "to_mnist"]
