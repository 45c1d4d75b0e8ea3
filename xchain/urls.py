from django.contrib import admin
from django.urls import include, path

from xchain import health

admin.autodiscover()
admin.site.site_header = admin.site.site_title = "xchain"

urlpatterns = [
    *health.urlpatterns,
    path("", include("explorer_api.urls")),
    path("", include("sync.api.urls")),
    path("admin/", admin.site.urls),
]

handler400 = "xchain.core.replies.bad_request"
handler404 = "xchain.core.replies.not_found"
handler500 = "xchain.core.replies.server_error"
