"""Job workers and readers that crash or freeze at a chosen step.

Each is forked from one process that has already started Django, which takes a second.
"""

import os
import pkgutil
import signal
import subprocess
import sys
import traceback


class StagedWorkers:
    def __init__(self, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-P", __file__]
        self.parent = subprocess.Popen(command, env=env, start_new_session=True, **pipes)

    def run(self, role, repo_id, *staging):
        """`gather` or `read`, up to `KILL|STOP before|after MODULE:FUNCTION` if that is given."""
        print(role, repo_id, *staging, file=self.parent.stdin, flush=True)
        return self._await("struck" if staging else "done")

    def resume(self, pid):
        os.kill(pid, signal.SIGCONT)
        self._await("done")

    def close(self):
        os.killpg(self.parent.pid, signal.SIGKILL)
        self.parent.communicate()

    def _await(self, event):
        reported, pid = self.parent.stdout.readline().split()
        assert reported == event
        return int(pid)


def report(event):
    print(event, os.getpid(), flush=True)


def interrupt(signal_name, when, place):
    module, _, name = place.partition(":")
    *owners, name = name.split(".")
    owner = pkgutil.resolve_name(f"{module}:{'.'.join(owners)}")
    original = getattr(owner, name)

    def strike(moment):
        if moment == when:
            report("struck")
            os.kill(os.getpid(), getattr(signal, f"SIG{signal_name}"))

    def staged(*arguments, **options):
        strike("before")
        result = original(*arguments, **options)
        strike("after")
        return result

    setattr(owner, name, staged)


def main():
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "gateway_project.settings"
    django.setup()
    import django_redis.cache  # noqa: F401

    from repocontext.gather import worker
    from repocontext.hotviews.lookup import read_context
    from repocontext.models import Repo

    for role, repo_id, *staging in map(str.split, sys.stdin):
        if os.fork():
            continue
        try:
            if staging:
                interrupt(*staging)
            if role == "read":
                read_context(Repo.objects.get(pk=repo_id))
            while role == "gather" and worker.pending_gathers().filter(repo_id=repo_id).exists():
                worker.run_next(repo_id)
            report("done")
        except BaseException:
            traceback.print_exc()
            report("failed")
        os._exit(0)


if __name__ == "__main__":
    main()
