import pytest

from tests.setup.shell import Shell


@pytest.fixture
def shell(tmp_path, slack, console):
    return Shell(tmp_path, slack, console)
