"""The ASGI application."""

import os
import warnings

from channels.routing import ProtocolTypeRouter, URLRouter
from channels.security.websocket import WebsocketDenier
from django.core.asgi import get_asgi_application
from django.urls import re_path

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
# WhiteNoise streams synchronously, which Django buffers. The admin's files are small.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

http = get_asgi_application()  # sets Django up, which the routes need

from explorer_api.feed_consumer import sockets as feeds  # noqa: E402
from sync.api.urls import sockets  # noqa: E402

application = ProtocolTypeRouter(
    {"http": http, "websocket": URLRouter([*feeds, *sockets, re_path("", WebsocketDenier.as_asgi())])}
)
