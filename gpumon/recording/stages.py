"""The lists of stages. Each kind of recording takes one of them."""

from gpumon.accounting.allocations import AllocationStage
from gpumon.accounting.cause_stage import CauseStage
from gpumon.accounting.rollup_copy import RollupCopy
from gpumon.accounting.rollup_stage import RollupStage
from gpumon.accounting.stages import FullSampleHoldersStage, HolderStage, LedgerStage
from gpumon.config.locks import fingerprint
from gpumon.config.settings import Settings
from gpumon.health.claim_stage import DAEMON_POLL_SECONDS, ClaimStage
from gpumon.health.client import HealthClient
from gpumon.health.demand_stage import DemandStage
from gpumon.health.drain_stage import DrainStage, LeadersDrainStage
from gpumon.health.network_stage import NetworkStage
from gpumon.health.stage import HealthStage, NoHealthStage, PublishingHealthStage
from gpumon.health.states import StateStage
from gpumon.jobs.fault_holders import FaultHolderStage, ListingStage, ListNow
from gpumon.jobs.resource_meters import ResourceMeters
from gpumon.jobs.slurm_endings import SlurmEndings
from gpumon.jobs.stage import JobStage
from gpumon.model.errors import PartErrors
from gpumon.recording.daemon_facts import DaemonFactsStage
from gpumon.recording.demo_meters import DemoMeters
from gpumon.recording.gpu_numbers import GpuNumberStage
from gpumon.sampling.pipeline import Stage


def deciding_stages(settings: Settings, name: str | None, errors: PartErrors) -> list[Stage]:
    """Returns the stages that decide the ledger, health, states and jobs.

    `name` names the daemon's state files. Without a name, the stages keep no files.
    """
    listings, health = (
        ListingStage(settings.polling_interval),
        health_stages(settings, name, errors),
    )
    summaries = summary_stages(settings, name, listings, errors=errors)
    return [*ledger_stages(settings, errors, listings), *health, *summaries]


def ledger_stages(settings: Settings, errors: PartErrors, listings: ListingStage) -> list[Stage]:
    stages: list[Stage] = [HolderStage(settings.no_owners, with_jobs=not settings.no_owners)]
    if settings.job_mapping_dir:
        stages.append(AllocationStage(settings.job_mapping_dir, settings.no_owners, errors))
    if not settings.no_owners:
        stages.append(listings)
    return [*stages, LedgerStage(settings.polling_interval), FullSampleHoldersStage()]


def health_stages(settings: Settings, name: str | None, errors: PartErrors) -> list[Stage]:
    if not name or settings.demo:
        return [HealthStage()]
    status_name = fingerprint(settings.state_folder / f"ledger-{name}.lock")
    health = PublishingHealthStage(settings, status_name, errors)
    return [NetworkStage(health, settings.state_folder, errors), health]


def summary_stages(
    settings: Settings,
    name: str | None,
    listings: ListingStage,
    list_now: ListNow | None = None,
    errors: PartErrors | None = None,
) -> list[Stage]:
    """Returns the stages after the ledger and health: states, jobs, causes and hourly sums."""
    stages = [*_state_stages(settings, is_leader=bool(name)), DemandStage()]
    if not settings.no_owners:
        errors = errors or PartErrors()
        meters = DemoMeters() if settings.demo else ResourceMeters(errors)
        jobs = JobStage(settings, name, meters, None if settings.demo else SlurmEndings(errors))
        stages += [FaultHolderStage(listings, jobs.id_of, list_now), jobs]
    stages.append(CauseStage(with_jobs=not settings.no_owners))
    return [*stages, RollupStage(RollupCopy(settings.state_folder, name) if name else None)]


def reading_stages(settings: Settings, health: HealthClient | None = None) -> list[Stage]:
    """Returns the stages of a recording that stores readings beside a daemon, and no ledger."""
    stages = [HolderStage(settings.no_owners), FullSampleHoldersStage(), health or NoHealthStage()]
    return stages if settings.demo else [*stages, GpuNumberStage()]


def live_stages(settings: Settings, health: HealthClient) -> list[Stage]:
    """Returns the stages that show this machine's present. The ledger tells who is idle."""
    return [
        *reading_stages(settings, health),
        LedgerStage(settings.polling_interval),
        DaemonFactsStage(health),
        *_state_stages(settings, is_leader=False),
    ]


def _state_stages(settings: Settings, is_leader: bool) -> list[Stage]:
    if settings.demo:
        return [StateStage()]
    if is_leader:
        claims = ClaimStage(settings.no_owners, DAEMON_POLL_SECONDS)
        return [LeadersDrainStage(settings), claims, StateStage()]
    return [DrainStage(settings), ClaimStage(settings.no_owners), StateStage()]
