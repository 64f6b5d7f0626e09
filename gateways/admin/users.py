from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib.auth import authenticate, logout, update_session_auth_hash
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http.response import HttpResponseBase

from gateways.actions import users
from gateways.console import fields, ui
from gateways.console.form_pages import ConfirmPage, FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.login_throttle import locked_out
from gateways.console.pages import Page
from gateways.console.roles import Role
from gateways.console.site import page, url
from gateways.core.errors import InvalidData, Problem
from gateways.models import ConsoleUser


class RoleForm(DocumentForm):
    role = fields.Options(
        "/role",
        "Role",
        "A viewer reads the tenant's pages. An administrator also changes things and calls tools.",
        choices=ConsoleUser.Role.choices,
        initial=ConsoleUser.Role.VIEWER,
        required=True,
    )


class UserForm(RoleForm):
    name = fields.Line("/name", "User name", placeholder="name@example.com", required=True)
    field_order = ["name", "role"]


class UserPage(Page):
    model = ConsoleUser
    role = Role.ADMINISTRATOR
    section = "users"
    object: ConsoleUser


@page("users/", "users", menu="Console users", icon="group", group="Administration", order=80)
class UserList(ListPage):
    role = Role.ADMINISTRATOR
    intro = "Who may log in here. They see this tenant and no other."
    columns = ["User", "Role", ">Last login"]
    search_fields = ["user__username"]

    def rows(self) -> QuerySet[ConsoleUser]:
        return self.tenant.console_users.select_related("user").order_by("user__username")

    def cells(self, row: ConsoleUser) -> Sequence[Any]:
        return [ui.record(row), ui.badge(row.get_role_display()), ui.when(row.user.last_login)]

    def buttons(self) -> Iterable[str]:
        return [self.action("New user", "user-new", style="primary")]

    def empty_state(self) -> str:
        detail = "Only the operator can open this tenant so far."
        return ui.empty("group", "No console users yet", detail, ui.join(self.buttons()))


@page("users/new/", "user-new", icon="add")
class NewUser(FormPage):
    role = Role.ADMINISTRATOR
    section = "users"
    title = "New console user"
    intro = "You get a password to pass on, which they can change."
    form_class = UserForm
    submit = "Create user"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        member, password = users.create_user(self.tenant, actor=self.actor, **values)
        return self.show_secret(f"The password of {member}", password, url("users"))


@page("users/<int:pk>/", "user", tab="Settings", order=0)
class UserSettings(UserPage, FormPage):
    form_class = RoleForm

    def stored(self) -> dict[str, Any]:
        return {"role": self.object.role}

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        self.forbid_own_account()
        users.set_role(self.object, values["role"], actor=self.actor)
        return self.done("Saved.", url("users"))

    def footer_buttons(self) -> str:
        return self.action("Delete user", "user-delete", self.object, style="danger")


@page("users/<int:pk>/password/", "user-password", button="Reset password", icon="lock_reset")
class ResetPassword(UserPage, ConfirmPage):
    title = submit = "Reset the password"

    @classmethod
    def applies_to(cls, record: ConsoleUser) -> bool:
        return record.user.has_usable_password()

    def question(self) -> str:
        return f"{self.object} is logged out everywhere, and you get a new password to pass on."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        self.forbid_own_account()
        if self.object.user.is_superuser:
            raise Problem(
                403, "not-allowed", "Only the command line resets an operator's password."
            )
        password = users.new_password()
        users.set_password(self.object.user, password, actor=self.actor)
        return self.show_secret(f"The password of {self.object}", password, url("users"))


@page("users/<int:pk>/delete/", "user-delete", icon="delete")
class DeleteUser(UserPage, RemovalPage):
    def question(self) -> str:
        if hasattr(self.object.user, "person"):
            return "They lose this role at once, and the admin tokens that rest on it stop working."
        return "They lose the console at once. The keys and tokens that they made keep working."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        self.forbid_own_account()
        users.delete_user(self.object, actor=self.actor)
        return self.done(f"Deleted {self.object}.", url("users"))


class PasswordForm(DocumentForm):
    current = fields.Password("/current", "Current password", required=True)
    new = fields.Password("/new", "New password", "At least 12 characters.", required=True)
    again = fields.Password("/again", "New password again", required=True)


# Unfold's user menu links to this name.
@page("password/", "password_change")
class OwnPassword(FormPage):
    role_to_post = Role.VIEWER
    works_while_suspended = True
    title = "Change your password"
    form_class = PasswordForm

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        user = self.request.user
        assert isinstance(user, User)
        # As a login, so that a stolen session gives no more guesses than the login page does.
        if not authenticate(self.request, username=user.username, password=values["current"]):
            if getattr(self.request, "axes_locked_out", False):
                logout(self.request)
                return locked_out(self.request)
            raise InvalidData({"/current": "This is not your password."})
        if values["new"] != values["again"]:
            raise InvalidData({"/again": "The two differ."})
        try:
            validate_password(values["new"], user)
        except ValidationError as error:
            raise InvalidData({"/new": " ".join(error.messages)}) from None
        users.set_password(user, values["new"], actor=self.actor)
        update_session_auth_hash(self.request, user)
        return self.done("Your password is changed.", url("index"))
