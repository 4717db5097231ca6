"""CANN's own package, for two ranks on one machine."""

from adapter_hccl import get_rank_id

get_local_rank_id = get_rank_id


def get_local_rank_size():
    return 2
