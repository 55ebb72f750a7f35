"""Ties each finding to the part of the page that bears it out, in both directions."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kprof.report.grouping import grouped
from kprof.report.parts import Finding


class Citation(NamedTuple):
    """A finding, as it is repeated above its evidence."""

    source: str  # The job that it is about.
    finding: Finding


def citations(findings: Mapping[str, Sequence[Finding]]) -> dict[str, list[Citation]]:
    """From each job's findings, those that lead to each anchor."""
    cited = (Citation(source, finding) for source, found in findings.items() for finding in found)
    return grouped(cited, lambda citation: citation.finding.anchor)


def finding_id(finding: Finding) -> str:
    """Of its place among the findings, to which its evidence links back."""
    key = f"{finding.anchor} {finding.text}".encode(errors="replace")
    return f"finding-{hashlib.sha256(key).hexdigest()[:10]}"
