from dataclasses import replace

import pytest
import torch

from kprof.tuning.correctness import OutputChecker
from kprof.tuning.timing import check_best


def test_pytorchs_fastest_form_may_break_ties_otherwise_but_not_be_wrong():
    kernel = pytest.importorskip("kprof.kernels.moe_dispatch").KERNEL
    checker = OutputChecker(lambda: (torch.tensor([[[1.0, 1.0, 0.0]]]), 2), kernel)

    def fault(*experts):
        def best(*arguments):
            weights, _, probabilities = kernel.reference(*arguments)
            return weights, torch.tensor([[experts]]), probabilities

        return check_best(replace(kernel, best=best), checker).fault

    assert fault(1, 0) is None
    assert "output 2 differs" in fault(0, 2)
