import pytest

from tests.distributed import clusters


@pytest.fixture(scope="session")
def three_processes():
    with clusters.start(3) as client:
        yield client


@pytest.fixture
def client(three_processes):
    """The current client: of three worker processes with a thread each, which must be left idle."""
    with three_processes.as_current():
        yield three_processes
    clusters.eventually(lambda: clusters.is_idle(three_processes))
