import os

from django.core.asgi import get_asgi_application

from gateway_project.startup import wire_web_worker

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gateway_project.settings")
application = wire_web_worker(get_asgi_application())
