"""Settings of the explorer API."""

API_APPS = ["rest_framework.authtoken"]
API_MIDDLEWARE: list[str] = []

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "xchain.core.access.KeyAuthentication",
        "rest_framework.authentication.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["xchain.core.access.MayRead"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "EXCEPTION_HANDLER": "xchain.core.replies.api_error",
    "URL_FORMAT_OVERRIDE": None,
}
