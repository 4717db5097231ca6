from adapter_hccl import initialize_system, shutdown_system  # noqa: F401
