import pytest

from nexus_temporal.testing import ScriptedEndpoint
from tests.batch.support import two_sends
from tests.project import Project


@pytest.fixture
def endpoint():
    with ScriptedEndpoint(two_sends) as serving:
        yield serving


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("project"))
    yield made
    made.close()
