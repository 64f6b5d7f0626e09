"""Applies a file. The command, the REST API and the console all call this."""

from collections.abc import Callable, Mapping

from django.db import IntegrityError

from gateway_project.config_as_code import yaml_io
from gateway_project.config_as_code.entries import FileContext, FileEntry
from gateway_project.config_as_code.export import TenantRecords
from gateway_project.config_as_code.gateways import GatewayPlanner
from gateway_project.config_as_code.plans import Plan
from gateway_project.config_as_code.repos import RepoPlanner
from gateway_project.config_as_code.upstreams import UpstreamPlanner
from gateway_project.config_as_code.yaml_io import BadFile, bad_line
from gateways.core.errors import Problem
from gateways.core.json_pointer import pointer
from gateways.freshness import wait_out_lease
from gateways.models import Tenant

SECTIONS = ("gateways", "repoCredentials", "repos")
MAX_RECORDS = 30_000


def apply_file(
    tenant: Tenant,
    content: bytes,
    *,
    actor: str,
    prune: bool = False,
    approves: Callable[[Plan], bool],
    environment: Mapping[str, str] | None = None,
) -> Plan:
    """Plan, and carry the plan out if `approves` says so. Until then no Upstream is contacted.

    Only the command line may pass an `environment`. Raises BadFile before any write.
    """
    if tenant.suspended:
        raise Problem(423, "resource-suspended", "This tenant is suspended.")
    file = FileEntry(yaml_io.read(content), "", FileContext(environment))
    plan = Plan(tenant, prune)
    upstreams = build_plan(plan, file)
    raise_if_faults(file)
    if approves(plan):
        upstreams.discover_all()
        raise_if_faults(file)
        execute_plan(plan, actor)
    plan.notes.sort()
    return plan


def build_plan(plan: Plan, file: FileEntry) -> UpstreamPlanner:
    check_outline(file)
    stored = TenantRecords(plan.tenant)
    repos = RepoPlanner(plan, stored)
    plan_each(file, "repoCredentials", repos.plan_credential)
    plan_each(file, "repos", repos.plan_repo)
    if plan.prune and file.has("repos"):
        repos.prune_repos()
    if plan.prune and file.has("repoCredentials"):
        repos.prune_credentials(file)
    upstreams = UpstreamPlanner(plan, repos.repos)
    gateways = GatewayPlanner(plan, stored, upstreams)
    plan_each(file, "gateways", gateways.plan_gateway)
    if plan.prune and file.has("gateways"):
        gateways.prune()
    gateways.check_databases()
    file.context.faults += plan.unavailable_ids()
    plan.steps.sort(key=lambda step: step.action == "delete")
    return upstreams


def check_outline(file: FileEntry) -> None:
    if not file.members:
        raise bad_line(file.node.line, f"Start with one of: {', '.join(SECTIONS)}.")
    for name in file.members:
        if name not in SECTIONS and not name.startswith("x-"):
            file.add_fault(pointer(name), f"The sections are: {', '.join(SECTIONS)}.")
    records = [entry for name in SECTIONS for entry in file.entries(name)]
    held = (len(entry.entries(name)) for entry in records for name in ("upstreams", "grants"))
    if len(records) + sum(held) > MAX_RECORDS:
        raise bad_line(0, f"The file has over {MAX_RECORDS:,} records.")


def plan_each(file: FileEntry, section: str, planner: Callable[[FileEntry], None]) -> None:
    for entry in file.entries(section):
        with entry.collect_faults():
            planner(entry)


def raise_if_faults(file: FileEntry) -> None:
    if file.context.faults:
        raise BadFile(*file.context.faults)


@wait_out_lease()
def execute_plan(plan: Plan, actor: str) -> None:
    """Run each step in its own transaction, so that a long file delays no revocation."""
    for done, step in enumerate(plan.steps):
        try:
            step.write(actor=actor)
        except (Problem, IntegrityError) as error:
            cause = error.detail if isinstance(error, Problem) else "Someone else was faster."
            progress = f"{done:,} of {len(plan.steps):,} changes were made"
            detail = f"Stopped at {step.title}. {cause} {progress}; apply again for the rest."
            raise Problem(409, "apply-conflict", detail) from None
    plan.applied = True
