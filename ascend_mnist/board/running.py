from ascend_mnist.board.folders import Latency, run_folder  # noqa: F401
