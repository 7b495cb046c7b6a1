"""Lists the sections that show a job's details."""

from gpumon.jobs.summary import RunSummary
from gpumon.model.causes import Cause
from gpumon.model.formats import duration, share
from gpumon.views.profile_sections import profile_sections
from gpumon.views.resources_text import resources_section
from gpumon.views.section import Section
from gpumon.views.tensor_peak import tensor_peak_section
from gpumon.views.throughput import throughput_section


def detail_sections(summary: RunSummary) -> list[Section]:
    """What the job got done comes first, and then what may have held it back."""
    sections = [
        throughput_section(summary),
        _causes_section(summary),
        tensor_peak_section(summary),
        resources_section(summary),
        *profile_sections(summary),
    ]
    return [_without_empty_columns(section) for section in sections if section]


def _causes_section(summary: RunSummary) -> Section | None:
    causes = dict(summary.seconds_by_cause)
    if not causes.keys() - {Cause.NOT_KNOWN}:
        return None
    total = sum(causes.values())
    rows = [
        (cause.heading, duration(seconds), share(100 * seconds / total))
        for cause, seconds in causes.items()
    ]
    return Section("GPU time by cause", header=("Cause", "GPU time", "Share"), rows=rows)


def _without_empty_columns(section: Section) -> Section:
    kept = [n for n in range(len(section.header)) if any(row[n] for row in section.rows)]
    return section._replace(
        header=[section.header[n] for n in kept],
        rows=[[row[n] for n in kept] for row in section.rows],
        text_columns=sum(n < section.text_columns for n in kept),
    )
