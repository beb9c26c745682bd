"""Python imports this as it starts. Any Python may, so the syntax is that of 2.7 too."""

import os
import sys

_archive = os.path.dirname(__file__)
try:
    __import__("airflow_volcano_stacks").offer()
except Exception:
    pass

# This module hides the one that the image may have.
sys.path[:] = [place for place in sys.path if place != _archive]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    pass
finally:
    sys.modules.setdefault("sitecustomize", _this)
    # Lightning finds its callback there.
    sys.path.append(_archive)
