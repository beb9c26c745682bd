"""Where a component of the live Airflow runs, and which outages `tests/live/backends.py` has called."""

import json
import os
from contextlib import suppress
from pathlib import Path

FOLDER = Path(os.environ["LIVE_BACKENDS"])


def hostname():
    return os.environ.get("LIVE_HOST", "127.0.0.1")


def fail_if_down(backend, of, key=None):
    component = os.environ.get("LIVE_COMPONENT", "").partition(":")[0]
    asked = {"backend": backend, "of": of, "key": key, "only": component}
    for file in FOLDER.glob("outages/*.json"):
        with suppress(FileNotFoundError):
            outage, hits = json.loads(file.read_text()), file.with_suffix(".hits")
            times = outage.pop("times", float("inf"))
            if outage.items() <= asked.items() and hits.stat().st_size < times:
                with hits.open("a") as tally:
                    tally.write(".")
                raise ConnectionError(f"The {backend} backend is down.")
