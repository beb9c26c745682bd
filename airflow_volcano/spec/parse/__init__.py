"""From a file, text or dict to the objects that its author meant."""
