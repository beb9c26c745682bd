"""What the command's own Python processes import. Each is a top-level module there, and stands alone."""
