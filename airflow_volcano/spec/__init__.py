"""Load, build, override and check manifests, as pure functions."""

from typing import Any

#: A Kubernetes object, or part of one, as raw JSON.
Obj = dict[str, Any]
