from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.base import AdminView, RevisionQuery
from gateways.api.pagination import PageQuery, page_of, paged
from gateways.api.schema import problems
from gateways.core.errors import Problem
from repocontext import actions, credentials
from repocontext.api import documents
from repocontext.api.documents import CredentialSerializer, GatherSerializer, RepoSerializer
from repocontext.artifacts.current import NotGathered
from repocontext.hotviews.lookup import read_context


@extend_schema(tags=["Repos"])
class RepoList(AdminView):
    @extend_schema("listRepos", [PageQuery], responses=page_of(RepoSerializer))
    def get(self, request: Request) -> Response:
        return paged(self, self.tenant.repos.select_related("current"), RepoSerializer)

    @extend_schema(
        "createRepo", request=documents.RepoCreate, responses={201: RepoSerializer} | problems(409)
    )
    def post(self, request: Request) -> Response:
        values = self.body(documents.RepoCreate)
        repo = actions.create_repo(self.tenant, actor=self.actor, **values)
        shown_once = {} if "webhook_secret" in values else {"webhookSecret": repo.webhook_secret()}
        return Response(RepoSerializer(repo).data | shown_once, 201)


@extend_schema(tags=["Repos"])
class RepoDetail(AdminView):
    @extend_schema("getRepo", responses=RepoSerializer)
    def get(self, request: Request, repoId: str) -> Response:
        return Response(RepoSerializer(actions.find_repo(self.tenant, repoId)).data)

    @extend_schema(
        "updateRepo",
        request=documents.RepoUpdate,
        responses={200: RepoSerializer} | problems(409, 412),
    )
    def patch(self, request: Request, repoId: str) -> Response:
        repo = actions.find_repo(self.tenant, repoId)
        repo = actions.update_repo(repo, actor=self.actor, **self.body(documents.RepoUpdate))
        return Response(RepoSerializer(repo).data)

    @extend_schema("deleteRepo", [RevisionQuery], responses={204: None} | problems(412))
    def delete(self, request: Request, repoId: str) -> Response:
        repo = actions.find_repo(self.tenant, repoId)
        actions.delete_repo(repo, self.query(RevisionQuery)["expectedRevision"], actor=self.actor)
        return Response(status=204)


@extend_schema(tags=["Repos"])
class GatherList(AdminView):
    @extend_schema("listGathers", [PageQuery], responses=page_of(GatherSerializer))
    def get(self, request: Request, repoId: str) -> Response:
        gathers = actions.find_repo(self.tenant, repoId).gathers.all()
        return paged(self, gathers, GatherSerializer, newest_first=True)

    @extend_schema("queueGather", request=documents.GatherCreate, responses={202: GatherSerializer})
    def post(self, request: Request, repoId: str) -> Response:
        repo = actions.find_repo(self.tenant, repoId)
        gather = actions.request_gather(repo, actor=self.actor, **self.body(documents.GatherCreate))
        return Response(GatherSerializer(gather).data, 202)


@extend_schema(tags=["Repos"])
class GatherDetail(AdminView):
    @extend_schema("getGather", responses=GatherSerializer)
    def get(self, request: Request, repoId: str, number: int) -> Response:
        if gather := actions.find_repo(self.tenant, repoId).gathers.filter(number=number).first():
            return Response(GatherSerializer(gather).data)
        raise Problem(404, "resource-not-found", "There is no such gather among the last 20.")


@extend_schema(tags=["Repos"])
class RepoContext(AdminView):
    @extend_schema(
        "getRepoContext",
        [documents.ContextQuery],
        responses={200: documents.RepoContextSerializer} | problems(409),
    )
    def get(self, request: Request, repoId: str) -> Response:
        repo, query = actions.find_repo(self.tenant, repoId), self.query(documents.ContextQuery)
        try:
            return Response(read_context(repo, query.get("views"), query.get("task")))
        except NotGathered as reason:
            raise Problem(409, "not-gathered", str(reason)) from None


@extend_schema(tags=["Repos"])
class TraceList(AdminView):
    @extend_schema(
        "uploadTrace", request=documents.TraceCreate, responses={201: documents.TraceSerializer}
    )
    def post(self, request: Request, repoId: str) -> Response:
        repo, values = actions.find_repo(self.tenant, repoId), self.body(documents.TraceCreate)
        trace, gather = actions.upload_trace(repo, actor=self.actor, **values)
        return Response(documents.TraceSerializer(vars(trace) | {"gather": gather}).data, 201)


@extend_schema(tags=["Repo credentials"])
class CredentialList(AdminView):
    @extend_schema("listRepoCredentials", [PageQuery], responses=page_of(CredentialSerializer))
    def get(self, request: Request) -> Response:
        return paged(self, self.tenant.repo_credentials.all(), CredentialSerializer)

    @extend_schema(
        "createRepoCredential",
        request=documents.CredentialCreate,
        responses={201: CredentialSerializer},
    )
    def post(self, request: Request) -> Response:
        values = self.body(documents.CredentialCreate)
        credential = credentials.create_credential(self.tenant, actor=self.actor, **values)
        return Response(CredentialSerializer(credential).data, 201)


@extend_schema(tags=["Repo credentials"])
class CredentialDetail(AdminView):
    @extend_schema("getRepoCredential", responses=CredentialSerializer)
    def get(self, request: Request, credentialId: str) -> Response:
        credential = credentials.find_credential(self.tenant, credentialId)
        return Response(CredentialSerializer(credential).data)

    @extend_schema(
        "updateRepoCredential",
        request=documents.CredentialUpdate,
        responses={200: CredentialSerializer} | problems(412),
    )
    def patch(self, request: Request, credentialId: str) -> Response:
        credential = credentials.find_credential(self.tenant, credentialId)
        values = self.body(documents.CredentialUpdate)
        credential = credentials.update_credential(credential, actor=self.actor, **values)
        return Response(CredentialSerializer(credential).data)

    @extend_schema(
        "deleteRepoCredential", [RevisionQuery], responses={204: None} | problems(409, 412)
    )
    def delete(self, request: Request, credentialId: str) -> Response:
        credential = credentials.find_credential(self.tenant, credentialId)
        revision = self.query(RevisionQuery)["expectedRevision"]
        credentials.delete_credential(credential, revision, actor=self.actor)
        return Response(status=204)
