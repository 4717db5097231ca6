"""The old home of `Notes`."""

from ascend_mnist.rewrites.edits import Notes

__all__ = ["Notes"]
