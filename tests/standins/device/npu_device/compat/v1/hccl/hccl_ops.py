from adapter_hccl import allgather, allreduce, broadcast  # noqa: F401
