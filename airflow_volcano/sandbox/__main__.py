"""The child process of `Sandbox`, which sends the arguments on standard input."""

import asyncio
import pickle
import sys

from airflow_volcano.sandbox.serving import serve

if __name__ == "__main__":
    asyncio.run(serve(**pickle.load(sys.stdin.buffer)))
