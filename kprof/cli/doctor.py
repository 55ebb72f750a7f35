"""`kprof doctor`."""


def doctor() -> None:
    """Say which backends, devices and compilers work here, and how to get the missing ones."""
    from kprof.cli.checkup import print_checkup

    print_checkup()
