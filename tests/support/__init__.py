import pytest

pytest.register_assert_rewrite("tests.support.captures", "tests.support.processes")
