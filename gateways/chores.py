from django.contrib.sessions.backends.db import SessionStore

from gateways.core.periodic_tasks import every

every(3600)(SessionStore.clear_expired)
