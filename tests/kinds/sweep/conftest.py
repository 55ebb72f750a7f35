from tests.tuning.conftest import _workers, in_every_worker  # noqa: F401
