"""`@task.volcano`: a Python function as a gang."""
