import os

import pytest

from tests.project import ROOT


@pytest.fixture(scope="module", autouse=True)
def _workers_find_the_tests():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield
