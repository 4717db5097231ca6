from ascend_mnist.tensors import Shape as Sizes  # noqa: F401
from ascend_mnist.tensors import TensorSpec as GraphInput  # noqa: F401
