"""Pod templates: built from arguments, checked, measured and added to."""
