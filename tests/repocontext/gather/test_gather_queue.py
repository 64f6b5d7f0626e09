import pytest

from gateways.models import Tenant
from repocontext.actions import create_repo, request_gather
from repocontext.gather.worker import pending_gathers, run_next
from tests.repocontext.samples import service


@pytest.mark.django_db
def test_job_workers_leave_a_reserved_gather_to_the_command_that_queued_it(make_repo):
    tenant, _ = Tenant.objects.get_or_create(name="default")
    source = str(make_repo(service()).path)
    repo = create_repo(tenant, actor="test", slug="a", source=source, any_folder=True, reserve=True)

    assert not pending_gathers().exists()
    assert run_next(repo.pk)
    assert repo.gathers.get().status == "PUBLISHED"

    unreserved = request_gather(repo, actor="test")
    assert list(pending_gathers()) == [unreserved]
