"""The console's own pages."""

from typing import Any

from django.contrib import admin, auth
from django.contrib.admin.models import CHANGE
from django.contrib.auth.forms import BaseUserCreationForm
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from indexer.admin_forms import Styled
from xchain.console import dashboard, logins, tasks
from xchain.console.actions import ACTIONS
from xchain.console.models import Task
from xchain.core.database import lock_until_commit, writing
from xchain.core.errors import XchainError


def _render(request: HttpRequest, name: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
    return render(request, f"console/{name}.html", admin.site.each_context(request) | context, status=status)


def home(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"title": "Dashboard"}
    if request.user.has_perm("indexer.view_chain"):
        context |= dashboard.context() | {"may_see": True}
    own = Task.objects.all()
    if not request.user.has_perm("xchain.view_task"):
        own = own.filter(operator=request.user.get_username())
    context["tasks"] = tasks.recent(own)
    context["stoppable"] = [name for name in ACTIONS if _may_stop(request, name)]
    if "live" in request.GET:
        return render(request, "console/live.html", context)
    return _render(request, "dashboard", context)


@require_http_methods(["GET", "HEAD", "POST"])
def act(request: HttpRequest, name: str) -> HttpResponse:
    if not (action := ACTIONS.get(name)):
        raise Http404
    if not request.user.has_perm(action.permission):
        raise PermissionDenied
    form = action(request.POST) if request.method == "POST" else action(initial=request.GET.dict())
    context = {"title": action.label, "form": form}
    if form.is_valid():
        try:
            if "confirmed" not in request.POST and (preview := form.preview()):
                return _render(request, "rollback", context | preview)
            title, work = form.plan(**form.cleaned_data)
            if action.heavy and tasks.is_running(title):
                raise XchainError("That is running already; the dashboard shows how far it is.")
        except XchainError as error:
            form.add_error(None, str(error))
        else:
            tasks.start(request.user, name, title, work, heavy=action.heavy)
            return redirect("admin:index")
    return _render(request, "action", context)


def _may_stop(request: HttpRequest, name: str) -> bool:
    return name in ACTIONS and ACTIONS[name].heavy and request.user.has_perm(ACTIONS[name].permission)


@require_POST
def stop(request: HttpRequest, pk: int) -> HttpResponse:
    if not _may_stop(request, (task := get_object_or_404(Task, pk=pk)).action):
        raise PermissionDenied
    with writing():
        if Task.objects.filter(pk=pk, state=Task.RUNNING).update(stop_asked=True):
            tasks.note(request.user, task, CHANGE, "Asked to stop.")
    return redirect("admin:index")


class _FirstLogin(Styled, BaseUserCreationForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["username"].help_text = self.fields["password2"].help_text = ""
        self.fields["password1"].help_text = "At least 8 characters, and not a common one."


@require_http_methods(["GET", "HEAD", "POST"])
def welcome(request: HttpRequest, token: str) -> HttpResponse:
    form = _FirstLogin(request.POST if request.method == "POST" else None)
    if (admitted := logins.admits(token)) and form.is_valid():
        user = form.save(commit=False)
        user.is_staff = user.is_superuser = True
        with writing():
            lock_until_commit("first login")
            if admitted := logins.admits(token):
                user.save()
        if admitted:
            auth.login(request, user)
            return redirect("admin:index")
    context = {"title": "Create the first login", "form": form if admitted else None, "has_admin": logins.has_admin()}
    return _render(request, "welcome", context, 200 if admitted else 403)
