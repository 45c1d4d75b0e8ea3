"""Reads pages without a browser."""

import html
import re

from django.contrib.auth.models import Permission, User
from django.test import Client


def signed_in(*permissions):
    """Without any, as a superuser."""
    user = User.objects.create_user(f"ada{User.objects.count()}", is_staff=True, is_superuser=not permissions)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    (client := Client(headers={"host": "localhost"})).force_login(user)
    return client


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", getattr(page, "text", page))).split())
