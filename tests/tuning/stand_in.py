"""A GPU for tests. Kernels run in Triton's interpreter, and its clock replays the times that it is handed."""

import os

import torch

from kprof.records.machine import DeviceInfo

H100 = DeviceInfo(id="cuda:0", name="NVIDIA H100 80GB HBM3", architecture="sm_90")
OPENER = f"{__name__}:open_device"
FLUSH_MS = 7.0
_open = []


class StandIn:
    """Work is queued, as on a GPU: an event has no time until the queue has been waited for."""

    torch_device = torch.device("cpu")

    def __init__(self, info):
        self.info, self.queue, self.now_ms, self.cold, self.fault = info, [], 0.0, False, None

    def idle_twins(self):
        return [
            self.info.model_copy(update={"id": name}) for name in os.environ.get("STAND_IN_IDLE", "").split()
        ]

    def mark(self):
        self.queue.append(event := {})
        return event

    def flush_cache(self):
        self.queue.append(FLUSH_MS)
        self.cold = True

    def finish(self, output=None):
        if self.fault:
            raise RuntimeError(self.fault)
        for item in self.queue:
            if isinstance(item, dict):
                item["ms"] = self.now_ms
            else:
                self.now_ms += item
        self.queue = []

    def read_marks(self, marks):
        return [mark["ms"] - marks[0]["ms"] for mark in marks]


def open_device(info, threads):
    if info.id == os.environ.get("STAND_IN_TAKEN"):
        raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")
    os.environ["TRITON_INTERPRET"] = "1"
    _open.append(StandIn(info))
    return _open[0]


def replay(ms):
    """Queues a kernel that takes this long on a cold cache, and half as long on a warm one."""
    for device in _open:
        device.queue.append(ms if device.cold else ms / 2)
        device.cold = False


def device_id():
    return next((device.info.id for device in _open), None)


def sampling():
    """Whether the clock is running for a sample."""
    return any(device.cold and device.queue for device in _open)


def fault(message):
    """As after an illegal access on a GPU, nothing works in this process again."""
    for device in _open:
        device.fault = message
