"""Below /chains/{chain id}, the paths are those that wallets expect of an explorer (EIP-3091)."""

from typing import Any

from django.contrib.auth import views as logins
from django.http import HttpResponse
from django.urls import re_path

from explorer_api.pages import accounts, blocks, home
from explorer_api.pages.base import POLICY, Answer, Page

_PAGES: dict[str, tuple[Answer, str]] = {
    "": (home.home, "home"),
    "/search": (home.search, "search"),
    "/blocks": (blocks.blocks, "list"),
    "/block/(?P<block>[^/]+)": (blocks.block, "block"),
    "/transactions": (blocks.transactions, "list"),
    "/tx/(?P<hash>[^/]+)": (blocks.transaction, "transaction"),
    "/address/(?P<address>[^/]+)": (accounts.address, "address"),
    "/tokens": (accounts.tokens, "list"),
    "/token/(?P<address>[^/]+)": (accounts.token, "token"),
    "/contracts": (accounts.contracts, "list"),
    "/contract/(?P<address>[^/]+)": (accounts.contract, "contract"),
}


class _SignIn(logins.LoginView):
    """For readers, whom the console's login refuses."""

    template_name, next_page = "pages/login.html", "/"

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        return super().render_to_response(context, headers={"Content-Security-Policy": POLICY}, **options)


front = Page.as_view(answer=home.home, template="home")
urlpatterns = [
    *(
        re_path(f"^chains/(?P<chain_id>[0-9]{{1,78}}){path}/?$", Page.as_view(answer=answer, template=template))
        for path, (answer, template) in _PAGES.items()
    ),
    re_path("^login/?$", _SignIn.as_view()),
    re_path("^logout/?$", logins.LogoutView.as_view(next_page="/")),
]
