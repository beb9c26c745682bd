"""The fields of objects, and checks against them."""
