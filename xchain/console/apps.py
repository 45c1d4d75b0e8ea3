"""These load nothing of the console, so that commands start as quickly as without it."""

from django.apps import AppConfig
from django.contrib.admin.apps import SimpleAdminConfig


class Unfold(AppConfig):
    name = "unfold"


class Admin(SimpleAdminConfig):
    default_site = "xchain.console.site.Console"
