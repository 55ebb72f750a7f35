"""Progress for a command that spends its time in reading one large file."""

import contextlib
import time
from pathlib import Path

from kprof.pipeline.status_line import Status, rough_time, status_line

_LARGE_BYTES = 2**23


def reading_status() -> contextlib.AbstractContextManager[None]:
    """It asks the system how far the file has been read, so that no reader has to say."""
    start = time.monotonic()

    def status() -> Status | None:
        if (elapsed_s := time.monotonic() - start) < 1:
            return None
        import psutil

        with contextlib.suppress(OSError, psutil.Error):
            for file in psutil.Process().open_files():
                # Only Linux gives a position.
                size, done = Path(file.path).stat().st_size, getattr(file, "position", 0)
                if size >= _LARGE_BYTES and 0 < done < size:
                    left = rough_time(elapsed_s * (size - done) / done)
                    return Status(f"Reading {Path(file.path).name}", f"{done / size:.0%}, about {left} left")
        return None

    return status_line(status)
