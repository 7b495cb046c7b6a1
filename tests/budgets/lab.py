"""A lab of one GPU for each user, which the user holds all day or for some hours of each day."""

from datetime import date, timedelta

from gpumon.model.calendar import day_start_ns
from gpumon.model.periods import HOUR, SECOND
from tests.stores import agent, gpu, held_hour

JUNE_1 = date(2026, 6, 1)  # a Monday, in a month in which no clock changes
USERS = ("vision", "speech")
PROJECTS = "user,project\nvision,imaging\nspeech,imaging\n"


def june(day):
    return JUNE_1 + timedelta(day - 1)


def midnight(day):
    """The start of a day of June. Its days may count on into July."""
    return day_start_ns(june(day))


def days_of_use(first, last, hours=(24, 6)):
    """Returns the ledger of these days. Each of USERS holds a GPU for so many hours of a day."""
    points = []
    for day in range(first, last + 1):
        for hour, start_ns in enumerate(range(midnight(day), midnight(day + 1), HOUR)):
            time_ns = start_ns + HOUR - SECOND
            for index, user in enumerate(USERS):
                if hour < hours[index]:
                    points += held_hour(time_ns, index, user)
                else:
                    energy = {"energy_delta_joules": 0, "unheld_energy_delta_joules": 0}
                    points.append(
                        gpu(time_ns, index, interval_seconds=3600, unheld_seconds=3600, **energy)
                    )
        points.append(agent(midnight(day + 1) - SECOND))
    return points
