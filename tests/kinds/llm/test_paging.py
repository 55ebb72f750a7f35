import mmap
import os

import pytest

from kprof.kinds.llm import paging


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pgpgin 99\npswpin 3\npswpout 4\n", 7 * mmap.PAGESIZE),
        ("Statistics: (page size of 16384 bytes)\nPageins:  99.\nSwapins:   3.\nSwapouts:  4.\n", 7 * 16384),
        ("pgpgin 99\n", None),
    ],
)
def test_swap_is_read_on_linux_and_macos_and_is_otherwise_unknown(text, expected):
    assert paging.swapped_bytes(text) == expected


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs a way to drop a file from the page cache")
def test_mapped_pages_that_are_read_from_disk_again_are_counted(tmp_path):
    with (tmp_path / "weights").open("w+b") as file:
        file.write(os.urandom(200 * mmap.PAGESIZE))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped.madvise(mmap.MADV_RANDOM)
            faults = []
            for _ in range(2):
                blocks, counter = paging.resource.getrusage(0).ru_inblock, paging.PagingCounter()
                bytes(mapped[:: mmap.PAGESIZE])
                faults.append(counter.read().major_faults)
                if len(faults) == 1 and paging.resource.getrusage(0).ru_inblock == blocks:
                    pytest.skip("the temporary folder is not on a disk")
    assert faults[0] >= 200 > 10 > faults[1]
