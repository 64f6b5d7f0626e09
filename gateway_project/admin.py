from gateway_project.client_import import pages  # noqa: F401
from gateway_project.config_as_code import pages as configuration_pages  # noqa: F401
