"""Python imports this as it starts. Any Python may, so the syntax is that of 2.7 too."""

import os
import sys

try:
    __import__("airflow_volcano_hooks").install()
except Exception:
    sys.path[:] = [place for place in sys.path if place != os.path.dirname(__file__)]

# This module hides the one that the image may have.
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
