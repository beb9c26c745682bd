"""Sets a Python process up for the runner."""

import os
import sys

_ARCHIVE = os.path.dirname(__file__)


class _OnLightning:
    """Lightning finds its callback in the archive's metadata. Nothing else should, such as `pip freeze`."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("lightning", "pytorch_lightning") and _ARCHIVE not in sys.path:
            sys.path.append(_ARCHIVE)


def install() -> None:
    try:
        if "AIRFLOW_VOLCANO_STACKS" in os.environ:
            __import__("airflow_volcano_stacks").offer()
    finally:
        sys.path[:] = [place for place in sys.path if place != _ARCHIVE]
        sys.meta_path.insert(0, _OnLightning())
