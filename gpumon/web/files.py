"""The files of prices, projects and budgets, as the pages read them."""

from gpumon.accounting.prices import Prices, prices_or_problem
from gpumon.config.settings import FILE_OPTIONS, Settings
from gpumon.model.errors import WarnOnce


class BillingFiles:
    """Follows the files' edits. A visitor sees a mistake with the file's name, but no folder."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._logged = {name: WarnOnce() for name in FILE_OPTIONS}

    def prices(self) -> Prices:
        prices = prices_or_problem(self._settings)
        problem = self.noted("prices", prices.problem)
        return Prices(problem=problem) if problem else prices

    def problems(self) -> dict[str, str]:
        """Returns the mistakes that a report would not show, by their titles."""
        found = {"No costs are shown": self.prices().problem}
        return {title: text for title, text in found.items() if text}

    def noted(self, name: str, problem: str | None) -> str | None:
        """Logs a file's mistake once, and returns its text for visitors."""
        if not problem:
            self._logged[name].end(f"The pages can read the {name} again.")
            return None
        self._logged[name].begin(f"{problem} The pages go on without the {name}.", problem)
        if self._settings.mistakes:  # such a text names where the setting came from
            return f"The {name} have a mistake, which the log of these pages names."
        for path in filter(None, (getattr(self._settings, each) for each in FILE_OPTIONS)):
            problem = problem.replace(str(path), path.name)
        return problem
