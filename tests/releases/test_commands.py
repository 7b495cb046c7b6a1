"""The options and outputs of the commands are kept."""

from pathlib import Path

from tests.releases import surface
from tests.releases.answers import rows
from tests.releases.recorded import ever_offered, surface_of

FIRST_RELEASE = Path(__file__).with_name("17e34b7")  # it reserved the fewest names
MAX_TAGS = 24


def test_options_are_kept(gpumon):
    released = ever_offered("options")
    commands = {option.split()[0] for option in released}
    assert released - set(surface.options(gpumon, commands)) == set()


def test_a_tag_that_was_accepted_is_still_accepted(gpumon, driver):
    reserved = {name.split()[2] for name in surface_of(FIRST_RELEASE)["schema"]}
    later = sorted(
        {name.split()[2] for name in surface.schema() if " kind " not in name} - reserved
    )
    assert later
    for start in range(0, len(later), MAX_TAGS):
        names, log = later[start : start + MAX_TAGS], Path(f"tagged{start}.csv")
        tags = (f"--tag={name}=mine" for name in names)
        result = gpumon(f"--csv={log}", "--duration=0.1", *tags)
        assert result.returncode == 0, result.stderr
        assert dict.fromkeys(names, "mine").items() <= rows(log.read_text())[0].items()


def test_json_keys_and_csv_columns_are_kept(gpumon, driver):
    current = surface.output_keys(gpumon, driver)
    assert surface.missing_keys(ever_offered("output_keys"), current) == set()


def test_prometheus_metrics_keep_their_names_types_and_labels(gpumon, driver):
    released = ever_offered("metrics")
    assert released and released - set(surface.metrics(gpumon, driver, released)) == set()
