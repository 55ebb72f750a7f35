from tests.sweep.conftest import _workers  # noqa: F401
