"""The old home of `normalise_attributes`."""

from ascend_mnist.rewrites.cleanup import normalise_attributes

__all__ = ["normalise_attributes"]
