"""Django settings. With no variable set, everything is embedded in the data directory."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import django_stubs_ext
import platformdirs
from django.core.exceptions import ImproperlyConfigured

from gateway_project import environment as env
from gateways import VERSION
from gateways.core.paths import CONTROL_PLANE
from repocontext.limits import MIB, Limits

django_stubs_ext.monkeypatch()

# Where things are kept

DATA_DIR = env.read("DATA_DIR", env.writable_directory, None) or env.parsed(
    "DATA_DIR", env.writable_directory, platformdirs.user_data_dir("contextgw")
)
DATA_DIR_DATABASE = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": DATA_DIR / "gateway.sqlite3",
    "OPTIONS": {
        "init_command": "PRAGMA journal_mode=WAL",
        # A transaction that starts as a reader cannot wait for the write lock later.
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    },
}
_postgresql = env.read("DATABASE_URL", env.postgresql, None)
if _postgresql:
    _postgresql["CONN_HEALTH_CHECKS"] = True
    _postgresql["OPTIONS"] = {
        "connect_timeout": 5,
        "tcp_user_timeout": 10_000,
        # A short reconnect window keeps the pool's back-off from outlasting an outage.
        "pool": {"min_size": 1, "max_size": 20, "timeout": 5, "reconnect_timeout": 2},
        **_postgresql.get("OPTIONS", {}),
    }
DATABASES = {"default": _postgresql or DATA_DIR_DATABASE}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = env.read("REDIS_URL", env.redis_url, None)
# The registry of Gateway databases: id to Redis URL, or to None for the local store.
GATEWAY_DATABASES: dict[str, str | None] = {
    "default": REDIS_URL,
    **env.read("DATABASES", env.redis_databases, dict[str, str]()),
}
CACHES: dict[str, dict[str, Any]] = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    **{name: env.redis_cache(url) for name, url in GATEWAY_DATABASES.items() if url},
}
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [REDIS_URL], "prefix": "contextgw"},
    }
    if REDIS_URL
    else {"BACKEND": "channels.layers.InMemoryChannelLayer"}
}
STORAGES = {
    "default": env.read("STORAGE_URL", env.s3_storage, None)
    or {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"location": DATA_DIR / "storage"},
    },
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

# Cached results and handles

_result_size = env.whole_number_up_to(32 * MIB)  # no Upstream's response is larger
CACHE_MAX_ENTRY_BYTES = env.read("CACHE_MAX_ENTRY_BYTES", _result_size, 256 * 1024)
CACHE_MAX_BYTES = env.read("CACHE_MAX_BYTES", env.positive_integer, 256 * MIB)
CACHE_MAX_MEMORY_SHARE = env.read("CACHE_MAX_MEMORY_SHARE", env.share, 0.4)
COMPRESSION_TTL_SECONDS = env.read("COMPRESSION_TTL_SECONDS", env.whole_number_up_to(86400), 900)
COMPRESSION_INLINE_MAX_BYTES = env.read("COMPRESSION_INLINE_MAX_BYTES", _result_size, 32 * 1024)
COMPRESSION_MAX_CAPTURE_BYTES = env.read("COMPRESSION_MAX_CAPTURE_BYTES", _result_size, 8 * MIB)
COMPRESSION_MAX_BYTES = env.read("COMPRESSION_MAX_BYTES", env.positive_integer, 1024 * MIB)
COMPRESSION_MAX_CALLER_BYTES = env.read(
    "COMPRESSION_MAX_CALLER_BYTES", env.positive_integer, 128 * MIB
)
COMPRESSION_MAX_MEMORY_SHARE = env.read("COMPRESSION_MAX_MEMORY_SHARE", env.share, 0.5)
if round(CACHE_MAX_MEMORY_SHARE + COMPRESSION_MAX_MEMORY_SHARE, 6) > 0.95:
    raise ImproperlyConfigured(
        "CONTEXTGW_CACHE_MAX_MEMORY_SHARE and CONTEXTGW_COMPRESSION_MAX_MEMORY_SHARE: "
        "must add up to at most 0.95"
    )

# Repo context

REPO_ROOTS = env.read("REPO_ROOTS", env.paths, list[Path]())
SKILLS_DIR = env.read("SKILLS_DIR", env.path, DATA_DIR / "skills")
HOT_VIEWS = env.read("HOT_VIEWS", env.switch, True)
REPO_LIMITS = Limits(
    **{
        name: env.read(f"REPO_MAX_{name.upper()}", env.positive_integer, default)
        for name, default in vars(Limits()).items()
    }
)
if REDIS_URL:
    _hurried = {"SOCKET_CONNECT_TIMEOUT": 0.05, "SOCKET_TIMEOUT": 0.05}
    CACHES["hot_views"] = CACHES["default"] | {
        # django-redis shares one pool among aliases with the same URL, timeouts included.
        "LOCATION": f"{REDIS_URL}#hot-views",
        "OPTIONS": CACHES["default"]["OPTIONS"] | _hurried,
    }

# Context Surfaces

SURFACE_DATABASE = env.read("SURFACE_DATABASE", env.one_of(*GATEWAY_DATABASES), None)
EMBEDDING_API_KEY = env.read("EMBEDDING_API_KEY", str, None)
EMBEDDING_ENDPOINT = env.read(
    "EMBEDDING_ENDPOINT", env.secure_url if EMBEDDING_API_KEY else env.http_url, None
)
EMBEDDING_MODEL = env.read("EMBEDDING_MODEL", str, None)
if EMBEDDING_ENDPOINT and not EMBEDDING_MODEL:
    raise ImproperlyConfigured("CONTEXTGW_EMBEDDING_MODEL: required with an embedding endpoint")
MAX_SURFACE_ITEMS = env.read("MAX_SURFACE_ITEMS", env.positive_integer, 10_000)
MAX_PAGED_CAPTURE_BYTES_IN_FLIGHT = env.read(
    "MAX_PAGED_CAPTURE_BYTES_IN_FLIGHT", env.positive_integer, 64 * MIB
)
MAX_CONCURRENT_PAGED_CAPTURES = env.read("MAX_CONCURRENT_PAGED_CAPTURES", env.positive_integer, 4)
PAGED_CAPTURE_WAIT_MS = env.read("PAGED_CAPTURE_WAIT_MS", env.positive_integer, 2000)
PAGED_CAPTURE_TIME_BUDGET_MS = env.read("PAGED_CAPTURE_TIME_BUDGET_MS", env.positive_integer, 2000)

# Secrets

SECRET_KEY = env.read("SECRET_KEY", str, "")
SECRET_KEY_FILE = None if SECRET_KEY else DATA_DIR / "secret-key"
if SECRET_KEY_FILE:
    if _postgresql:
        raise ImproperlyConfigured(
            "CONTEXTGW_SECRET_KEY: required with CONTEXTGW_DATABASE_URL, the same on every replica"
        )
    SECRET_KEY = env.stored_secret_key(SECRET_KEY_FILE, DATA_DIR / "gateway.sqlite3")
SECRET_KEY_FALLBACKS = env.read("SECRET_KEY_FALLBACKS", env.words, list[str]())
ADMIN_TOKEN = env.read("ADMIN_TOKEN", str, None)

# Network

PUBLIC_URL = env.read("PUBLIC_URL", env.origin, "http://127.0.0.1:8000")
EXTRA_HOSTS = env.read("ALLOWED_HOSTS", env.words, list[str]())
ALLOWED_HOSTS = ["*"]  # gateway_project.front checks Host for every route, the MCP endpoint too
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https://")
CA_BUNDLE = env.read("CA_BUNDLE", env.certificate_file, None)
TRUSTED_PROXIES = env.read("TRUSTED_PROXIES", env.networks, ())
OUTBOUND_ALLOW = env.read("OUTBOUND_ALLOW", env.networks, ())
STDIO_SERVERS = env.read("STDIO_SERVERS", env.path, DATA_DIR / "stdio-servers.json")
STDIO_HIDDEN_PATHS = env.read("STDIO_HIDDEN_PATHS", env.paths, list[Path]())
STDIO_MAX_PROCESSES = env.read("STDIO_MAX_PROCESSES", env.positive_integer, 32)
STDIO_IDLE_SECONDS = env.read("STDIO_IDLE_SECONDS", env.positive_integer, 600)
CATALOG_CHECK_SECONDS = env.read("CATALOG_CHECK_SECONDS", env.interval, 900)

# Request bodies outside the MCP endpoint: the first pattern that matches the path sets the limit.
BODY_LIMITS = {
    f"{CONTROL_PLANE}/repos/[^/]+/traces$": REPO_LIMITS.lockfile_bytes,
    f"{CONTROL_PLANE}/repos/[^/]+/webhook$": 25 * MIB,  # the most that GitHub sends
    f"{CONTROL_PLANE}/configuration/apply$|/admin/configuration/$": 16 * MIB,
    "": 2 * MIB,
}
DATA_UPLOAD_MAX_MEMORY_SIZE = None
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_000  # an entity's form has a dozen for each of its fields

# Signing in through an identity provider

OIDC_ISSUER = env.read("OIDC_ISSUER", env.secure_url, "")
OIDC_JWKS_URI = env.read("OIDC_JWKS_URI", env.secure_url, "")
OIDC_AUDIENCE = env.read("OIDC_AUDIENCE", env.audiences, list[str]())
OIDC_CLIENT_ID = env.read("OIDC_CLIENT_ID", str, "")
OIDC_CLIENT_SECRET = env.read("OIDC_CLIENT_SECRET", str, "")
OIDC_SCOPES = env.read("OIDC_SCOPES", str, "openid profile email").replace(",", " ").split()
OIDC_USER_ID_CLAIM = env.read("OIDC_USER_ID_CLAIM", str, "sub")
OIDC_GROUP_CLAIMS = env.read("OIDC_GROUP_CLAIMS", env.words, ["groups", "roles"])
OIDC_ROLE_MAPPINGS = env.read("OIDC_ROLE_MAPPINGS", env.role_mappings, list[tuple[str, str]]())
if not OIDC_ISSUER and (OIDC_CLIENT_ID or OIDC_AUDIENCE or OIDC_JWKS_URI):
    raise ImproperlyConfigured("CONTEXTGW_OIDC_ISSUER: required with the other OIDC_ settings")

# Django

DEBUG = False
PRODUCT_APPS = [
    "gateway_project",
    "gateways",
    "upstreams",
    "upstreams.surfaces",
    "repocontext",
    "mcp_endpoint",
]
INSTALLED_APPS = [
    # Daphne's app imports all of Twisted, which only `runserver` needs.
    *(["daphne"] if "runserver" in sys.argv else []),
    *PRODUCT_APPS,
    "gateways.people",
    "upstreams.auth.oauth",
    "unfold.apps.BasicAppConfig",
    "django.contrib.admin.apps.SimpleAdminConfig",  # the pages load with the URLs
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "gateways.freshness.wait_out_lease_after_writes",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    *(["gateways.signin.browser.middleware.confirm_sessions"] if OIDC_ISSUER else []),
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "gateway_project.urls"
ASGI_APPLICATION = "gateway_project.asgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # A wheel carries this folder inside gateway_project, where APP_DIRS finds it.
        "DIRS": [Path(__file__).parent.parent / "templates"],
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
TIME_ZONE = "UTC"
USE_I18N = False
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # straight from the packages, so there is nothing to collect

EXPORTS_SPANS = any(
    os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT")
)
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"class": "gateway_project.log_format.JsonFormatter"},
    },
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "formatter": env.read("LOG_FORMAT", env.one_of("text", "json"), "text"),
        }
    },
    "root": {
        "handlers": ["stderr"],
        "level": env.read(
            "LOG_LEVEL", env.one_of("debug", "info", "warning", "error"), "warning"
        ).upper(),
    },
    "loggers": {
        "django": {"handlers": []},
        "django.request": {"level": "ERROR"},
        # It logs a traceback every second while Redis is down. The bus logs each lost message.
        "channels_redis.pubsub": {"level": "CRITICAL"},
    },
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PARSER_CLASSES": ["gateways.api.parsers.StrictJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "gateways.api.parsers.AlwaysJSON",
    "DEFAULT_SCHEMA_CLASS": "gateways.api.schema.ProblemSchema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "gateways.api.problems.problem_response",
    "UNAUTHENTICATED_USER": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Context Gateway control plane",
    "VERSION": VERSION,
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": ["drf_spectacular.hooks.postprocess_schema_enum_id_removal"],
    "TAGS": [{"name": name} for name in ("Gateways", "Upstreams", "Keys")],  # shown first
}

# The console

UNFOLD = {
    "SITE_TITLE": "Context Gateway",
    "SITE_HEADER": "Context Gateway",
    "SITE_URL": None,
    "SITE_ICON": f"{STATIC_URL}console/logo.svg",
    "SITE_FAVICONS": [{"rel": "icon", "href": f"{STATIC_URL}console/logo.svg"}],
    "STYLES": [f"{STATIC_URL}console/console.css"],
    "SCRIPTS": [f"{STATIC_URL}console/console.js"],
    "COLORS": {"primary": {"500": "#818cf8", "600": "#4f46e5"}},
}
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "/admin/"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "gateways.console.login_throttle.SprayingGuard",
    "django.contrib.auth.backends.ModelBackend",
]
_VALIDATORS = "django.contrib.auth.password_validation"
AUTH_PASSWORD_VALIDATORS: list[dict[str, Any]] = [
    {"NAME": f"{_VALIDATORS}.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": f"{_VALIDATORS}.CommonPasswordValidator"},
]
# By name and address together, so that a stranger cannot lock a user out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_ENABLE_ADMIN = AXES_VERBOSE = False
AXES_CLIENT_IP_CALLABLE = "gateways.console.login_throttle.client_address"
AXES_LOCKOUT_CALLABLE = "gateways.console.login_throttle.locked_out"

CALL_LOG_DAYS = env.read("CALL_LOG_DAYS", env.positive_integer, 30)
CALL_LOG_ROWS = env.read("CALL_LOG_ROWS", env.positive_integer, 5_000_000)
