"""Load, build, override and check manifests, as pure functions."""
