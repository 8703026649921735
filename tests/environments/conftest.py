from tests.environments.openenv_process import openenv  # noqa: F401
