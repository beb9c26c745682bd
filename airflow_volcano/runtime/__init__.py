"""What runs inside a pod: the runner, and the call of a `@task.volcano` function.

These modules travel as text, so they run on Python 3.7 and later, use only the standard library, and import
each other by relative name. What the runner imports before it forks delays the command's start.
"""
