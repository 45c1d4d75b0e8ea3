from django.contrib import admin
from django.urls import include, path

from xchain import health

admin.autodiscover()

urlpatterns = [
    *health.urlpatterns,
    path("", include("explorer_api.urls")),
    path("", include("explorer_api.pages.urls")),
    path("", include("sync.api.urls")),
    path("admin/", admin.site.urls),
]

handler400 = "xchain.core.replies.bad_request"
handler404 = "explorer_api.pages.base.not_found"
handler500 = "explorer_api.pages.base.server_error"
