"""The daemon names of shadows and starters. A personal pool has one of each, a system pool one an owner."""


def worker_name(kind: str, user: str, is_system_pool: bool) -> str:
    """`kind` is "shadow" or "starter", and `user` is `name@domain`."""
    return f"{kind}@{user}" if is_system_pool else kind
