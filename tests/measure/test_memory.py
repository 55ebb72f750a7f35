import mmap
import os

import pytest

from kprof.measure import memory


def files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_tightest_cgroup_counts_and_its_page_cache_is_free(tmp_path):
    texts = {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": "8000",
        "sys/fs/cgroup/job/memory.stat": "inactive_anon 7\nanon 1000\nfile 6500",
        "sys/fs/cgroup/memory.max": "64000",
    }
    assert memory.cgroup_room(files(tmp_path, texts)) == (7000, 8000)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_group(tmp_path):
    assert memory.cgroup_room(tmp_path) is None
    texts = {
        "proc/self/cgroup": "5:cpu:/docker/a\n4:memory:/docker/a",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "8000",
        "sys/fs/cgroup/memory/memory.stat": "rss 1\ntotal_rss_huge 9\ntotal_rss 500",
    }
    assert memory.cgroup_room(files(tmp_path, texts)) == (7500, 8000)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pgpgin 99\npswpin 3\npswpout 4\n", 7 * mmap.PAGESIZE),
        ("Statistics: (page size of 16384 bytes)\nPageins:  99.\nSwapins:   3.\nSwapouts:  4.\n", 7 * 16384),
        ("pgpgin 99\n", None),
    ],
)
def test_swap_is_read_on_linux_and_macos_and_is_otherwise_unknown(text, expected):
    assert memory.swapped_bytes(text) == expected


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
                blocks, watch = memory.resource.getrusage(0).ru_inblock, memory.PagingWatch()
                bytes(mapped[:: mmap.PAGESIZE])
                faults.append(watch.read().major_faults)
                if len(faults) == 1 and memory.resource.getrusage(0).ru_inblock == blocks:
                    pytest.skip("the temporary folder is not on a disk")
    assert faults[0] >= 200 > 10 > faults[1]
