"""Kubernetes' own Job. An indexed one runs shards, which succeed and fail one by one."""
