"""Finds the stand-in's own errors that a library caught. A real GPU would not have taken that fallback."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from kprof.tuning.custom_ops import tensor_leaves
from kprof.tuning.fake_values import FakeValues
from kprof.tuning.host_code import caller_line, is_users, short_path
from kprof.tuning.problem import summary


class StandInErrors:
    def __init__(self) -> None:
        self._raised: dict[str, Exception] = {}  # By file:line. Each keeps its frames' tensors alive.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The functions of `torch.cuda` that `fake_gpu` left as they were, and ops that only a GPU has."""
        unanswered: dict[str, Any] = {
            name: self._noting(function, Exception)
            for name in torch.cuda.__all__
            if inspect.isfunction(function := vars(torch.cuda).get(name))
            and function.__module__.startswith("torch.cuda")
        }
        with (
            mock.patch.multiple(torch.cuda, **unanswered),
            mock.patch.object(FakeValues, "run", self._noting(FakeValues.run, NotImplementedError)),
        ):
            yield

    def caught(self) -> dict[str, str]:
        """What happened, by file:line. An error's traceback starts in the frame that caught it."""
        found = {}
        for where, error in self._raised.items():
            if error.__traceback__ and is_users(file := error.__traceback__.tb_frame.f_code.co_filename):
                found[where] = f"the stand-in raised {summary(error)}, and {short_path(file)} caught it"
        return found

    def _noting(self, function: Callable[..., Any], kind: type[Exception]) -> Callable[..., Any]:
        @functools.wraps(function)
        def noting(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except kind as error:
                if not any(tensor.is_meta for tensor in tensor_leaves(args)):  # Those fail on any machine.
                    self._raised[caller_line()] = error
                raise

        return noting
