"""A click command whose --help lists the options in groups."""

from typing import Any

import click

from gpumon.config.settings import BILLING_OPTIONS

READ_OPTIONS = (
    *("host", "username", "password", "token", "database", "port", "ca_cert", "proxy"),
    *("series_name", "state_dir"),
)
PERIOD_OPTIONS = ("period", "since", "until", "users", "job", "only_gpus", "only_host", "where")
OTHER_OPTIONS = "Options"  # the title for the options that are in no other group
GROUPS = {
    OTHER_OPTIONS: (),
    "Period and filters": PERIOD_OPTIONS,
    "Billing": BILLING_OPTIONS,
    "What to sample": (
        *("gpus", "polling_interval", "duration", "hostname", "tag", "no_owners"),
        *("job_mapping_dir", "profile", "scrape", "demo"),
    ),
    "Store": (
        *READ_OPTIONS,
        *("flush_interval", "retention_duration", "spool_limit", "history_limit", "legacy_fields"),
    ),
    "Other outputs": ("csv", "prometheus", "dcgm_names", "visdom"),
    "Web pages": ("web", "web_password", "web_open", "web_hide_owners", "web_url"),
    "Notifications": ("notify", "alert_rules", "weekly_digest"),
    "General": ("env_file", "quiet", "debug"),
}


class Command(click.Command):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.context_settings = {
            **self.context_settings,
            "help_option_names": ["-h", "--help"],
            "token_normalize_func": lambda name: name.replace("-", "_"),  # --a-b means --a_b
            "max_content_width": 100,
        }

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in GROUPS}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                title = next(
                    (t for t, names in GROUPS.items() if option.name in names), OTHER_OPTIONS
                )
                is_help = not option.expose_value
                rows["General" if is_help else title].append(row)
        width = max(len(name) for group in rows.values() for name, _ in group)
        for title, group in rows.items():
            if group:
                with formatter.section(title):
                    formatter.write_dl([(name.ljust(width), text) for name, text in group], width)
