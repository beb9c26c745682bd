"""What each kind of job looks like and when it is over, as pure functions."""
