"""The stand-in GPU, with the one thing more that a hot sample needs."""

from tests.tuning import stand_in

OPENER = f"{__name__}:open_device"


def open_device(info, threads):
    device = stand_in.open_device(info, threads)
    device.stall = lambda: device.queue.append(0.3)
    return device
