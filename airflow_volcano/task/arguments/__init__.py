"""An operator's arguments, from the DAG file to the worker. DAG files import this, so it stays light."""
