"""The limits that the docs state, each tried at its edge and just past it."""

import pytest

pytest.register_assert_rewrite("tests.drills.limits.waits")
