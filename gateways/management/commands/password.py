from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandError, CommandParser

from gateways.actions.users import create_operator, new_password, set_password
from gateways.management.base import ACTOR, ProductCommand


class Command(ProductCommand):
    help = "Give a console user a new password, and lift their lockout."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("user", nargs="?", help="default: the operator")

    def handle(self, *, user: str | None, **options: Any) -> None:
        account = User.objects.filter(username=user).first() if user else create_operator()[0]
        if account is None:
            raise CommandError(f"there is no console user {user}")
        password = new_password()
        set_password(account, password, actor=ACTOR)
        self.stderr.write(f"The new password of {account}, shown once:", str)
        self.stdout.write(password)
