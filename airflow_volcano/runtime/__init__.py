"""What runs inside a pod. Standard library only."""
