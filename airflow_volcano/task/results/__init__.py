"""A job's result, from rank 0's file to the task's return value."""
