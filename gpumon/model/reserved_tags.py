"""The names that a user's tag may not have."""

# These are the names of release 0.1, and the list never grows: users may already have a tag with
# any other name. Where such a tag meets a newer field or tag of gpumon's, the user's is stored.
_NAMES = """
    code command container cpu_percent cuda_version db decoder_utilization_percent driver_up
    driver_version dropped_points duration_seconds ecc_corrected_errors
    ecc_corrected_lifetime_errors ecc_uncorrected_errors ecc_uncorrected_lifetime_errors
    encoder_utilization_percent energy_delta_joules energy_estimated energy_joules
    energy_mismatch fan_percent findings format_version fp16_active_percent fp32_active_percent
    fp64_active_percent gpu gpumon_version gpus_down gpus_up graphics_clock_max_mhz
    graphics_clock_mhz hardware health health_reason held_seconds held_since_seconds host
    host_memory_bytes idle_seconds idle_since_seconds interval_seconds job_id kind load_15m
    load_1m load_5m memory_bandwidth_percent memory_clock_max_mhz memory_clock_mhz
    memory_free_bytes memory_reserved_bytes memory_temperature_celsius memory_total_bytes
    memory_used_bytes memory_used_percent memory_utilization_percent message mig_enabled
    mig_index mig_instance mig_name mig_uuid missed_ticks model nvlink_active_links
    nvlink_crc_errors nvlink_links nvlink_recovery_errors nvlink_replay_errors
    nvlink_rx_bytes_per_second nvlink_tx_bytes_per_second pcie_correctable_errors
    pcie_fatal_errors pcie_link_generation pcie_link_lanes pcie_link_max_generation
    pcie_link_max_lanes pcie_replays pcie_rx_bytes_per_second pcie_tx_bytes_per_second pids pod
    polling_interval_seconds power_limit_configured_watts power_limit_watts power_watts
    processes pstate recovery_action remap_failed remap_pending remapped_corrected_rows
    remapped_uncorrected_rows reset_required retired_double_bit_pages retired_single_bit_pages
    retirement_pending run_energy_joules run_id run_peak_memory_bytes run_utilization_percent
    schema_version slowdown_temperature_celsius sm_active_percent sm_clock_max_mhz sm_clock_mhz
    sm_occupancy_percent spool_bytes swap_used_bytes swap_used_percent temperature_celsius
    tensor_active_percent thermal_headroom_celsius throttle_application_clocks
    throttle_display_clocks throttle_hardware_slowdown throttle_hardware_thermal
    throttle_hardware_thermal_seconds throttle_power_brake throttle_power_brake_seconds
    throttle_power_cap throttle_power_cap_seconds throttle_reasons throttle_software_thermal
    throttle_software_thermal_seconds throttle_sync_boost throttle_sync_boost_seconds
    throttle_thermal throttle_thermal_seconds time unattributed_energy_delta_joules
    unattributed_seconds unheld_energy_delta_joules unheld_seconds up user utilization_percent
    uuid verdict video_clock_max_mhz video_clock_mhz xid_errors
"""
RESERVED_TAGS = frozenset(_NAMES.split())
