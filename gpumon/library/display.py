"""Prints mean readings in gpustat's layout."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import click

from gpumon.library.averages import Averages, GpuAverage
from gpumon.model.errors import UsageError
from gpumon.model.formats import MIB

NAME_WIDTH = 16


@dataclass(frozen=True)
class Display:
    """gpustat's display options, and the printing that they control."""

    with_colors: bool = True
    show_cmd: bool = False
    show_full_cmd: bool = False
    no_processes: bool = False
    show_user: bool = False
    show_pid: bool = False
    show_fan_speed: bool | None = None
    show_codec: str | None = ""
    show_power: bool | str | None = None
    gpuname_width: int | None = None
    eol_char: str = "\n"
    term: Any = None  # a blessed Terminal; it only decides whether there are colours

    @classmethod
    def parse(cls, options: Mapping[str, Any] | None) -> "Display":
        names = [field.name for field in fields(cls)]
        if not isinstance(options := options or {}, Mapping) or not set(options) <= set(names):
            raise TypeError(f"display_options={options!r}: give a dict of {', '.join(names)}.")
        display = cls(**options)
        if not isinstance(width := display.gpuname_width or 0, int) or width < 0:
            raise UsageError(f"gpuname_width={width!r} is not a width; give 0 or more.")
        if not isinstance(display.show_codec or "", str):
            raise UsageError("show_codec must be a string: 'enc', 'dec' or 'enc,dec'.")
        return display

    def show(self, averages: Averages) -> None:
        for gpu in averages:
            print_line(self._line(gpu), getattr(self.term, "does_styling", None))

    def _line(self, gpu: GpuAverage) -> str:
        index = self._colour(f"[{gpu.index}]", "cyan")
        name = "" if self.gpuname_width == 0 else self._colour(self._name(gpu), "blue") + " |"
        used = self._cell(gpu.memory_used, "", "bright_yellow", 5)
        total = self._cell(gpu.memory_total, "", "yellow", 5)
        line = f"{index} {name}{self._readings(gpu)} | {used} / {total} MB"
        if not self.no_processes:
            line += " |" + self._processes(gpu.processes)
        return line if gpu.available else f"{line} (lost; means of the time that it answered)"

    def _name(self, gpu: GpuAverage) -> str:
        name, width = gpu.name, self.gpuname_width
        if width and len(name) > width:
            return "…" + name[len(name) - width + 1 :]
        return name.ljust(width or NAME_WIDTH)

    def _readings(self, gpu: GpuAverage) -> str:
        parts = [self._cell(gpu.temperature, "°C", "red")]
        if self.show_fan_speed:
            parts.append(self._cell(gpu.fan_speed, " %", "cyan"))
        parts.append(self._cell(gpu.utilization, " %", "green"))
        if self.show_codec:
            codecs = (("enc", "E", gpu.utilization_enc), ("dec", "D", gpu.utilization_dec))
            shown = [
                f"{letter}: {self._cell(value, ' %', 'green')}"
                for word, letter, value in codecs
                if word in self.show_codec
            ]
            parts[-1] += f" ({'  '.join(shown)})"
        if self.show_power:
            with_limit = not isinstance(self.show_power, str) or "limit" in self.show_power
            watts = [gpu.power_draw, gpu.power_limit] if with_limit else [gpu.power_draw]
            parts.append(f" {' / '.join(self._cell(each, '', 'magenta') for each in watts)} W")
        return ", ".join(parts)

    def _processes(self, processes: list[dict[str, Any]] | None) -> str:
        if processes is None:
            return " (Not Supported)"
        text = ""
        for process in processes:
            names = [process["username"]] if self.show_user or not self.show_cmd else []
            names += [self._colour(process["command"], "cyan")] if self.show_cmd else []
            pid = f"/{process['pid']}" if self.show_pid else ""
            memory = "?" if process["gpu_memory_usage"] is None else process["gpu_memory_usage"]
            text += f" {':'.join(names)}{pid}({self._colour(f'{memory}M', 'yellow')})"
        for process in processes if self.show_full_cmd else ():
            branch = "└" if process is processes[-1] else "├"
            cpu, ram = process["cpu_percent"], process["cpu_memory_usage"]
            cpu_cell = self._cell(None if cpu is None else round(cpu), "%", "green", 4)
            ram_cell = self._cell(ram and ram // MIB, "MB", "yellow", 4)
            text += f"{self.eol_char} {branch}─ {process['pid']:>6} ({cpu_cell}, {ram_cell}): "
            text += " ".join(process["full_command"])
        return text

    def _cell(self, value: int | None, unit: str, colour: str, width: int = 3) -> str:
        return self._colour(f"{'??' if value is None else value:>{width}}{unit}", colour)

    def _colour(self, text: str, colour: str) -> str:
        return click.style(text, fg=colour) if self.with_colors else text


def print_line(line: str, colours: bool | None = None) -> None:
    # Without `file`, click would bypass a progress bar that has redirected sys.stdout.
    click.echo(line, file=sys.stdout, color=colours)


def energy_line(averages: Averages) -> str:
    energy = averages.energy
    if energy.joules is None:
        return "Energy: unknown"
    notes = (
        (energy.estimated, ", estimated from power"),
        (energy.mismatch, "; the energy counter and the power readings disagree"),
        (energy.partial, "; part of it is unknown"),
    )
    remarks = "".join(text for applies, text in notes if applies)
    return f"Energy: {energy.joules:,.1f} J in {averages.seconds:,.2f} s{remarks}"
