"""Plans repos and their credentials."""

from copy import copy
from functools import partial

from gateway_project.config_as_code import documents
from gateway_project.config_as_code.entries import FileEntry
from gateway_project.config_as_code.export import TenantRecords
from gateway_project.config_as_code.plans import Matcher, Plan, secrets_of
from gateways.core.errors import InvalidData
from repocontext import actions, credentials
from repocontext.api.documents import CredentialCreate
from repocontext.models import Credential, Repo


class RepoPlanner:
    def __init__(self, plan: Plan, stored: TenantRecords) -> None:
        self.plan = plan
        self.credential_matcher = Matcher(
            plan, Credential, stored.credentials, id_member="credentialId", key="name", unique=False
        )
        self.repo_matcher = Matcher(
            plan, Repo, stored.repos, id_member="repoId", key="slug", unique=True
        )
        # As they will be, by id.
        self.credentials = {credential.pk: credential for credential in stored.credentials}
        self.repos = {repo.pk: repo for repo in stored.repos}
        plan.names |= {pk: str(record) for pk, record in (self.credentials | self.repos).items()}

    def plan_credential(self, entry: FileEntry) -> None:
        plan = self.plan
        stored, pk = self.credential_matcher.match(entry, entry.text("name"))
        draft = copy(stored) if stored else Credential(id=pk, tenant=plan.tenant)
        self.credentials[pk], plan.names[pk] = draft, entry.text("name")
        document = entry.document(CredentialCreate, "credentialId")
        values = plan.validated(CredentialCreate, document)
        values = plan.with_defaults(values, CredentialCreate, Credential())
        credentials.revise_credential(draft, **values)
        if stored:
            write = partial(credentials.update_credential, stored, stored.revision, **values)
        else:
            write = partial(credentials.create_credential, plan.tenant, id=pk, **values)
        present = documents.credential_entry
        plan.add(entry, draft.name, stored, draft, present, write, destination=lambda _: draft.host)

    def plan_repo(self, entry: FileEntry) -> None:
        plan, slug = self.plan, entry.text("slug")
        stored, pk = self.repo_matcher.match(entry, slug)
        self.repos[pk], plan.names[pk] = Repo(id=pk, slug=slug), slug
        document = entry.document(documents.RepoEntry, "repoId")
        values = plan.validated(documents.RepoEntry, document)
        values = plan.with_defaults(values, documents.RepoEntry, Repo())
        if values.get("credential"):
            values["credential"] = self.credential_named(values["credential"])
        is_command_line = entry.context.environment is not None
        if is_command_line and not (stored and stored.source == values["source"]):
            values["any_folder"] = True
        if stored:
            if secrets_of(stored) == {"webhook": values.get("webhook_secret")}:
                del values["webhook_secret"]
            draft = copy(stored)
            draft.assign(actions.revise_repo(draft, **values)[0])
            write = partial(actions.update_repo, stored, stored.revision, **values)
        else:
            draft = actions.draft_repo(plan.tenant, id=pk, **values)
            write = partial(actions.create_repo, plan.tenant, id=pk, **values)
        self.repos[pk] = draft
        plan.add(entry, slug, stored, draft, documents.repo_entry, write)

    def credential_named(self, name: str) -> Credential:
        if name in self.credentials:
            return self.credentials[name]
        found = [each for pk, each in self.credentials.items() if self.plan.names[pk] == name]
        if len(found) != 1:
            detail = (
                "Several have this name. Give the id." if found else "There is no such credential."
            )
            raise InvalidData({"/credentialId": detail})
        return found[0]

    def prune_repos(self) -> None:
        for repo in self.repo_matcher.unmatched.values():
            del self.repos[repo.pk]
            write = partial(actions.delete_repo, repo, repo.revision)
            self.plan.delete(repo, repo.slug, write)

    def prune_credentials(self, file: FileEntry) -> None:
        users = {repo.credential_id: repo for repo in self.repos.values()}
        for unused in self.credential_matcher.unmatched.values():
            if repo := users.get(unused.pk):
                file.add_fault("/repoCredentials", f"{unused} is missing, and {repo} uses it.")
            write = partial(credentials.delete_credential, unused, unused.revision)
            self.plan.delete(unused, unused.name, write)
