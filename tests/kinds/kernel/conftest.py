from tests.tuning.conftest import _workers  # noqa: F401
