import pytest

from tests.support import captures
from tests.support.http import Replies


@pytest.fixture
def slurm():
    with Replies(captures.newest("node_states")) as server:
        yield server
