"""The hook and its connection."""
