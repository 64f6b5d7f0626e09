import json
import re
import time
from itertools import count
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from gateways.management.base import ACTOR, ProductCommand, find_tenant
from gateways.models import DEFAULT_TENANT, Tenant
from repocontext import actions
from repocontext.artifacts.current import NotGathered
from repocontext.artifacts.details import read_warnings
from repocontext.git.source import parse_source
from repocontext.hotviews.lookup import read_context
from repocontext.management.report import one_line, report
from repocontext.models import SLUG_PATTERN, Gather, Repo


class Command(ProductCommand):
    help = "Gather a git repository's facts now, watching it if it is new, and print them."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("source", help="a local path, an https or ssh URL, or a watched slug")
        parser.add_argument("--ref", help="a branch, tag or commit (default: the source's HEAD)")
        parser.add_argument("--slug", help="the name for a new repo (default: from the source)")
        parser.add_argument("--credential", help="the name or id of a repo credential")
        parser.add_argument("--mode", choices=Gather.Mode.values, default="incremental")
        parser.add_argument("--tenant", default=DEFAULT_TENANT)
        parser.add_argument("--json", action="store_true", help="print the views as JSON")

    def handle(self, **options: Any) -> None:
        repo, gather = self.queue(find_tenant(options["tenant"]), options)
        self.say(f"Gather {gather.number} of {repo.slug}")
        self.run(gather)
        try:
            context = read_context(repo)
            if options["json"]:
                self.stdout.write(json.dumps(context, indent=2))
            else:
                self.stdout.write(report(context, read_warnings(repo.pk)))
        except NotGathered as reason:
            raise CommandError(one_line(gather.error or str(reason))) from None
        if gather.status == Gather.Status.FAILED:
            raise CommandError(f"{one_line(gather.error)} The facts shown are stale.")

    def say(self, line: str) -> None:
        self.stderr.write(one_line(line), str)

    def queue(self, tenant: Tenant, options: dict[str, Any]) -> tuple[Repo, Gather]:
        values = wanted_settings(tenant, options)
        keys = {"slug"} if "slug" in values else {"source", "ref"}
        matching = {"ref": "", **values}
        repo = tenant.repos.filter(**{key: matching[key] for key in keys}).order_by("slug").first()
        if repo is None:
            if options["mode"] == "cached_only":
                raise CommandError("this repo is new, so nothing of it is cached")
            values.setdefault("slug", free_slug(tenant, values["source"]))
            repo = actions.create_repo(tenant, actor=ACTOR, reserve=True, **values)
            return repo, repo.gathers.get(number=1)
        if values.get("source", repo.source) != repo.source:
            raise CommandError(f"the slug {repo.slug} belongs to {repo.source}")
        if any(getattr(repo, name) != value for name, value in values.items()):
            repo = actions.update_repo(repo, repo.revision, actor=ACTOR, **values)
        return repo, actions.request_gather(repo, actor=ACTOR, mode=options["mode"], reserve=True)

    def run(self, gather: Gather) -> None:
        from repocontext.gather.worker import run_next

        waited = False
        while gather.status in Gather.UNFINISHED:
            if not run_next(gather.repo_id, lambda step: self.say(f"  {step}")):
                if not waited:
                    self.say("  waiting for the worker that has this repo")
                waited = True
                time.sleep(0.1)
            try:
                gather.refresh_from_db()
            except Gather.DoesNotExist:
                raise CommandError("the repo was deleted meanwhile") from None


def wanted_settings(tenant: Tenant, options: dict[str, Any]) -> dict[str, Any]:
    text, path = options["source"], Path(options["source"]).expanduser()
    values = {name: options[name] for name in ("ref", "slug") if options[name] is not None}
    if not re.fullmatch(SLUG_PATTERN, values.get("slug", "new")):
        raise CommandError("--slug takes lowercase letters and digits, with . _ or - between them")
    if name := options["credential"]:
        named = [one for one in tenant.repo_credentials.all() if name in (one.name, one.pk)]
        if len(named) != 1:
            raise CommandError(f"{len(named)} credentials are called {name}; give one's id")
        values["credential"] = named[0]
    if (path / ".git").exists() or (path / "objects").is_dir():
        return values | {"source": str(path.resolve()), "any_folder": True}
    if tenant.repos.filter(slug=text).exists():
        return values | {"slug": text}
    if path.is_dir():
        raise CommandError(f"{text} is not the top folder of a git repository")
    if ":" not in text:
        raise CommandError(f"{text} is no folder, URL or watched repo")
    try:
        source = parse_source(text)
    except ValueError as error:
        raise CommandError(error) from None
    return values | {"source": source.location, "any_folder": source.protocol == "file"}


def free_slug(tenant: Tenant, source: str) -> str:
    name = re.split(r"[/:]", source.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    stem = re.sub(r"[^a-z0-9._]+", "-", name.lower())[:58].strip("-._") or "repo"
    slugs = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(slug for slug in slugs if not tenant.repos.filter(slug=slug).exists())
