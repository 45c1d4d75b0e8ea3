"""The admin site, its routes and its sidebar."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from django.apps import apps
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, path, reverse
from django.utils.text import capfirst
from django.views.decorators.cache import never_cache
from unfold.sites import UnfoldAdminSite

from xchain.console import logins

# Unfold's Alpine.js evaluates expressions, and its templates have styles inline. No inline script runs.
_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_SIDEBAR = {
    "Operations": {
        "indexer.chain": "link",
        "xchain.task": "task_alt",
        "indexer.indexedrange": "linear_scale",
        "indexer.parkedblock": "block",
        "indexer.reorg": "alt_route",
        "admin.logentry": "history",
    },
    "Index": {
        "indexer.block": "deployed_code",
        "indexer.transaction": "swap_horiz",
        "indexer.log": "receipt_long",
        "indexer.tokentransfer": "sync_alt",
        "indexer.internaltransaction": "account_tree",
        "indexer.withdrawal": "output",
        "indexer.token": "token",
        "indexer.balancecorrection": "balance",
    },
    "Contracts": {
        "indexer.contractabi": "data_object",
        "indexer.signature": "function",
        "indexer.proxylink": "shortcut",
        "indexer.createdcontract": "note_add",
    },
    "Access": {"auth.user": "person", "auth.group": "group", "authtoken.tokenproxy": "key"},
}
_RENAMED = {"authtoken.tokenproxy": "API tokens"}


def _guarded(view: Callable[..., HttpResponse]) -> Any:
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        reply = view(request, *args, **kwargs)
        reply["Content-Security-Policy"] = _POLICY
        return reply

    return update_wrapper(guarded, view)


class Console(UnfoldAdminSite):  # type: ignore[misc]
    login_template = "console/login.html"

    def extra_urls(self) -> list[URLPattern]:
        from xchain.console import admin, views  # noqa: F401  (both need this site)

        return [
            path("do/<slug:name>/", self.admin_view(views.act), name="act"),
            path("stop/<int:pk>/", self.admin_view(views.stop), name="stop"),
            path("welcome/<str:token>/", _guarded(never_cache(views.welcome)), name="welcome"),
        ]

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        from xchain.console import views

        return views.home(request)

    def login(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return _guarded(super().login)(request, {"has_admin": logins.has_admin()})

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        def explained(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            try:
                return view(request, *args, **kwargs)
            except PermissionDenied:
                status, title, text = 403, "Not allowed", "Your login lacks the permission. An admin can grant it."
            except Http404:
                status, title, text = 404, "Not found", "The console has no such page."
            context = self.each_context(request) | {"title": title, "text": text}
            return render(request, "console/refusal.html", context, status=status)

        return _guarded(super().admin_view(update_wrapper(explained, view), cacheable))


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    from django.contrib.admin import site

    top = [
        {"title": "Dashboard", "icon": "dashboard", "link": reverse("admin:index")},
        {"title": "Explorer", "icon": "travel_explore", "link": "/", "active": False},
    ]
    groups: list[dict[str, Any]] = [{"items": top}]
    for title, icons in _SIDEBAR.items():
        items = [
            {
                "title": _RENAMED.get(label) or capfirst(model._meta.verbose_name_plural),
                "icon": icon,
                "link": reverse(f"admin:{label.replace('.', '_')}_changelist"),
            }
            for label, icon in icons.items()
            if site.get_model_admin(model := apps.get_model(label)).has_view_or_change_permission(request)
        ]
        groups += [{"title": title, "items": items, "separator": True}] if items else []
    return groups
