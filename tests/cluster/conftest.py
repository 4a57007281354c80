import pytest

from tests.cluster.harness import Team, dev_server


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with dev_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
def team(tmp_path, address):
    made = Team(tmp_path / "team", address)
    yield made
    made.close()


@pytest.fixture(scope="module")
def served(tmp_path_factory, address):
    """A team with one worker, for the tests that leave it running."""
    made = Team(tmp_path_factory.mktemp("served"), address)
    made.worker("--env", "TEAM_MODEL", TEAM_MODEL="small", PRIVATE_TOKEN="not-for-configs")
    yield made
    made.close()
