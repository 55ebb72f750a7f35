"""A clock that moves only when told, and a device that queues work as a GPU does."""

from kprof.records.machine import DeviceInfo


class FakeClock:
    def __init__(self):
        self.now_s = 0.0

    def __call__(self):
        return self.now_s

    def advance(self, ms):
        self.now_s += ms / 1e3


class QueueDevice:
    """`launch` returns at once. The host's clock catches up with the device only in `finish`."""

    LAUNCH_MS = 0.01
    FLUSH_MS = 7.0

    def __init__(self, clock, cache_bytes=None, free=2**40):
        self.info = DeviceInfo(id="cuda:0", name="queue", cache_bytes=cache_bytes)
        self.clock, self.busy_until_s, self.finishes, self.flushes, self._free = clock, 0.0, 0, 0, free

    def launch(self, ms):
        self.clock.advance(self.LAUNCH_MS)
        self.busy_until_s = max(self.busy_until_s, self.clock()) + ms / 1e3

    def finish(self, output=None):
        self.finishes += 1
        self.clock.now_s = max(self.clock(), self.busy_until_s)

    def mark(self):
        return max(self.clock(), self.busy_until_s)

    def read_marks(self, marks):
        assert self.clock() >= max(marks), "an event was read before it had completed"
        return [(mark - marks[0]) * 1e3 for mark in marks]

    def flush_cache(self):
        self.flushes += 1
        self.launch(self.FLUSH_MS)

    def free_bytes(self):
        return self._free
