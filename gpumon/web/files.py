"""The files of prices, projects and budgets, as the pages read them."""

from gpumon.accounting.prices import Prices, prices_or_problem
from gpumon.accounting.projects import NO_PROJECTS, Projects, read_projects
from gpumon.config.settings import FILE_OPTIONS, Settings
from gpumon.config.sheets import WatchedFile
from gpumon.model.errors import UsageError, WarnOnce
from gpumon.web.errors import bad_file


class BillingFiles:
    """Follows the files' edits. A visitor sees a mistake with the file's name, but no folder."""

    def __init__(self, settings: Settings, shows_owners: bool) -> None:
        self._settings, self._shows_owners = settings, shows_owners
        self._projects = settings.projects and WatchedFile(settings.projects, read_projects)
        self._logged = {name: WarnOnce() for name in FILE_OPTIONS}

    def prices(self) -> Prices:
        prices = prices_or_problem(self._settings)
        problem = self.noted("prices", prices.problem)
        return Prices(problem=problem) if problem else prices

    def projects(self, is_needed: bool) -> Projects:
        """An answer that depends on the projects is refused while their file has a mistake."""
        projects, problem = self._projects_or_problem()
        if problem and is_needed:
            raise bad_file(problem)
        return projects

    def knows_projects(self) -> bool:
        return self._projects_or_problem()[1] is None

    def problems(self) -> dict[str, str]:
        """Returns the mistakes in the prices and the projects, each under what it causes."""
        found = {
            "No costs are shown": self.prices().problem,
            "Nothing can be shown by project": self._projects_or_problem()[1],
        }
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

    def _projects_or_problem(self) -> tuple[Projects, str | None]:
        if not self._shows_owners:  # the file names users, and so may its mistake
            return NO_PROJECTS, None
        try:
            self._settings.refuse_mistakes("projects")
            projects = self._projects.current() if self._projects else NO_PROJECTS
        except UsageError as error:
            return NO_PROJECTS, self.noted("projects", str(error))
        return projects, self.noted("projects", None)
