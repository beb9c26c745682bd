import pytest

from tests.sandbox.place import Place


@pytest.fixture
def here(cluster, namespace):
    return Place(cluster, namespace)
