"""What a job could ask for the next time."""

from collections.abc import Iterator, Sequence

from gpumon.jobs import thresholds as limit
from gpumon.jobs.findings import Finding
from gpumon.jobs.memory import GIB, OWN, TOTAL
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.trace import GpuTrace
from gpumon.model.formats import counted

CARD_GIB = (8, 12, 16, 24, 48, 80)
HEADROOM = 1.2


def next_time(gpus: Sequence[GpuTrace], findings: Sequence[Finding]) -> Iterator[str]:
    kinds = {finding.kind for finding in findings}
    if "out_of_memory" in kinds and "memory_growth" not in kinds:
        yield "A GPU with more memory, unless a smaller batch will do."
    is_long = gpus and max(gpu.total.seconds for gpu in gpus) >= limit.MIN_SECONDS
    if not is_long or not kinds.isdisjoint({"out_of_memory", "memory_growth", "hang", "killed"}):
        return
    used = [gpu for gpu in gpus if not gpu.total.share("is_idle") >= limit.IDLE_SHARE_PERCENT]
    total = Bucket(gpu.total for gpu in used)
    if not used:
        yield "No GPU, or one only for the part that needs it."
    elif len(used) < len(gpus):
        yield f"{counted(len(used), 'GPU')}, not {len(gpus)}: the rest did no work."
    elif len(used) > 1 and (use := total.mean("work_percent")) < limit.STARVED_PERCENT:
        yield (
            f"Try fewer than {len(used)} GPUs: their work adds up to that of"
            f" {use * len(used) / 100:.1f} at full use."
        )
    peak, size = total.peak(OWN) / GIB, total.peak(TOTAL) / GIB
    if cards := [card for card in CARD_GIB if peak * HEADROOM <= card <= size * 0.65]:
        yield (
            f"Its {peak:.1f} GiB would fit a card of {cards[0]} GiB. A smaller card may be slower."
        )
