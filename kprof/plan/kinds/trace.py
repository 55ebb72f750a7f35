"""Settings of `kind: trace`: a profile taken on other hardware."""

from kprof.plan.settings import ExistingPath, Settings


class TraceSettings(Settings):
    file: ExistingPath
