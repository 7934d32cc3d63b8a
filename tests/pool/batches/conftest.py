from support.shared_pool import module_pool, running  # noqa: F401
