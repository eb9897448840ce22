import pytest

from tests.support.interpreters import need_keras


@pytest.fixture(scope="session")
def keras():
    return need_keras()


@pytest.fixture(scope="session")
def export(keras):
    from omuaa.export.training import export

    return export


@pytest.fixture(scope="session")
def architectures(keras):
    from tests.omuaa.export import architectures

    return architectures
