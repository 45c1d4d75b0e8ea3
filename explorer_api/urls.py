import importlib
import pkgutil
import re

from django.urls import URLPattern, re_path

from explorer_api import openapi, views
from explorer_api.etherscan import view as etherscan
from explorer_api.views.base import ROUTES, Route

for _module in pkgutil.iter_modules(views.__path__):
    importlib.import_module(f"{views.__name__}.{_module.name}")


def _pattern(route: Route) -> URLPattern:
    path = re.sub("<([a-z_]+)>", r"(?P<\1>[^/]+)", route.path)
    path = path[1:] if path.startswith("/") else f"api/v1/chains/(?P<chain_id>[0-9]{{1,78}})/{path}".rstrip("/")
    return re_path(f"^{path}/?$", openapi.view_of(route))


urlpatterns = [*map(_pattern, ROUTES.values()), *openapi.urlpatterns, *etherscan.urlpatterns]
