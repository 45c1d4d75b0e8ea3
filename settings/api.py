"""Settings of the explorer API."""

from settings import environment as _env

API_APPS = ["rest_framework.authtoken", "drf_spectacular", "drf_spectacular_sidecar"]
API_MIDDLEWARE = ["explorer_api.cors.middleware", "explorer_api.outages.DatabaseAway"]

# Requests a minute from one client. Unless it is set, clients on this machine have no limit.
API_RATE = 0 if _env.text("XCHAIN_API_RATE") == "0" else max(int(_env.positive("XCHAIN_API_RATE", 3000)), 1)
API_RATE_ON_LOOPBACK = bool(_env.text("XCHAIN_API_RATE"))
API_QUERY_SECONDS = _env.positive("XCHAIN_API_QUERY_SECONDS", 2)
API_NODE_SECONDS = _env.positive("XCHAIN_API_NODE_SECONDS", 5)
API_SENDS_TRANSACTIONS = _env.switch("XCHAIN_API_SEND_TRANSACTIONS")

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "xchain.core.access.KeyAuthentication",
        "rest_framework.authentication.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["xchain.core.access.MayRead"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "xchain.core.replies.api_error",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "xchain",
    "DESCRIPTION": "Amounts are decimal strings in raw units. Bytes are lower-case hex, and are accepted in any case.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "PREPROCESSING_HOOKS": ["explorer_api.openapi.only_declared"],
    "POSTPROCESSING_HOOKS": ["explorer_api.openapi.name_shapes"],
    "SORT_OPERATION_PARAMETERS": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
}
