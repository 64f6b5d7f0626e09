from django.apps import AppConfig


class RepoContextConfig(AppConfig):
    name = "repocontext"
    verbose_name = "Repo context"

    def ready(self) -> None:
        from repocontext.hotviews.lookup import pre_render
        from repocontext.kind import RepoContextKind
        from repocontext.signals import gather_finished
        from upstreams import kinds

        kinds.register(RepoContextKind())
        gather_finished.connect(pre_render)
