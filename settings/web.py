"""The apps, and what serves pages."""

from settings.api import API_APPS, API_MIDDLEWARE

INSTALLED_APPS = [
    "xchain",
    "indexer",
    "sync",
    "explorer_api",
    "xchain.console.apps.Unfold",
    "xchain.console.apps.Admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    *API_APPS,
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.common.CommonMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "xchain.console.cookies.SecureOverTls",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    *API_MIDDLEWARE,
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]

_INDIGO = {50: "#eef2ff", 100: "#e0e7ff", 200: "#c7d2fe", 300: "#a5b4fc", 400: "#93a0fb", 500: "#818cf8",
           600: "#4f46e5", 700: "#4338ca", 800: "#3730a3", 900: "#312e81", 950: "#1e1b4b"}  # fmt: skip
UNFOLD = {
    "SITE_TITLE": "xchain",
    "SITE_HEADER": "xchain",
    "SITE_SUBHEADER": "Console",
    "SITE_ICON": "/static/xchain/icon.svg",
    "SITE_FAVICONS": [{"rel": "icon", "href": "/static/xchain/icon.svg"}],
    "STYLES": ["/static/xchain/parts.css", "/static/xchain/console.css"],
    "SHOW_HISTORY": False,
    "COLORS": {"primary": {str(weight): colour for weight, colour in _INDIGO.items()}},
    "SIDEBAR": {"navigation": "xchain.console.site.navigation"},
}

STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True  # no collectstatic step
