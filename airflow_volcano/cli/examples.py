"""Where the example DAGs are."""

from pathlib import Path

_INSTALLED, _CHECKED_OUT = (Path(__file__).parents[up] / "example_dags" for up in (1, 2))
EXAMPLE_DAGS = _INSTALLED if _INSTALLED.is_dir() else _CHECKED_OUT
