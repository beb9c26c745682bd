"""Why a gang waits and why it failed, as pure functions."""
