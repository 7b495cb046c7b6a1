"""What ordinary users do and ask in a guest."""

HEALTHY, FAULTY, UNKNOWN = 0, 2, 3  # the exit statuses of gpumon health


def hold(guest, gpu, pid):
    guest.driver(f"gpus[{gpu}].set_processes([Process({pid}, utilization=90)])")


def health(guest, user):
    """Return the first verdict that is known. The command gives up before an emulated probe may."""

    def known():
        status = guest.run("gpumon health", user, check=False).returncode
        return status != UNKNOWN and [status]

    return guest.wait_for(known)[0]


def top(guest, user):
    return guest.json("gpumon top --json", user)["hosts"][0]["gpus"]


def find_job(guest, options="", **expected):
    """Wait until bob's `gpumon jobs` lists a job with these values, and return the job."""

    def found():
        answer = guest.json(f"gpumon jobs --json {options} || echo {{}}", "bob")
        return next((j for j in answer.get("jobs", []) if expected.items() <= j.items()), None)

    return guest.wait_for(found)
