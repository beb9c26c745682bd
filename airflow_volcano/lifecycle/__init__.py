"""The engine: submit or adopt, follow, finish, sweep."""
