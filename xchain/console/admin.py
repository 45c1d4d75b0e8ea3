"""The tables about the console itself: tasks, the log, and logins."""

from functools import partial
from typing import Any

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth import admin as stock
from django.contrib.auth.models import Group, User
from django.http import HttpRequest
from rest_framework.authtoken.admin import TokenAdmin as StockTokenAdmin
from rest_framework.authtoken.models import TokenProxy
from unfold import forms
from unfold.admin import ModelAdmin

from indexer import admin as index
from indexer.models import ContractAbi
from xchain.console import tasks, work
from xchain.console.models import Task

admin.site.unregister([ContractAbi, Group, TokenProxy, User])


@admin.register(LogEntry)
class LogAdmin(index.ReadOnlyAdmin):
    columns = ("action_time", "user", "subject", "what")
    hidden = ("object_repr", "change_message")

    def subject(self, entry: LogEntry) -> str:
        return entry.object_repr

    def what(self, entry: LogEntry) -> str:
        return entry.get_change_message() or entry.get_action_flag_display()


@admin.register(Task)
class TaskAdmin(index.ReadOnlyAdmin):
    columns = ("title", "status", "outcome", "operator", "started_at")
    hidden = ("state", "action", "stop_asked", "done", "total")

    def get_queryset(self, request: HttpRequest) -> Any:
        return tasks.with_status(super().get_queryset(request))

    def status(self, task: Any) -> Any:
        return task.status


@admin.register(ContractAbi)
class AbiAdmin(index.AbiAdmin):
    def log_addition(self, request: HttpRequest, obj: ContractAbi, message: Any) -> Any:
        title = f"Decode the history of 0x{obj.address.hex()}"
        tasks.start(request.user, "decode", title, partial(work.decode, obj.chain.chain_id))
        return super().log_addition(request, obj, message)


@admin.register(User)
class UserAdmin(stock.UserAdmin, ModelAdmin):  # type: ignore[type-arg, misc]
    form, add_form = forms.UserChangeForm, forms.UserCreationForm
    change_password_form = forms.AdminPasswordChangeForm


@admin.register(Group)
class GroupAdmin(stock.GroupAdmin, ModelAdmin):  # type: ignore[misc]
    pass


@admin.register(TokenProxy)
class TokenAdmin(StockTokenAdmin, ModelAdmin):  # type: ignore[misc]
    autocomplete_fields = ["user"]
