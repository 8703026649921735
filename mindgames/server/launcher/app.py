"""NeMo Gym starts this file in an environment of its own. It hands over to `mindgames serve`."""

import os

import yaml

config = yaml.safe_load(os.environ["NEMO_GYM_CONFIG_DICT"])
server = config[os.environ["NEMO_GYM_CONFIG_PATH"]]["resources_servers"]["mindgames"]
command = [*server["command"], "--host", server["host"], "--port", str(server["port"])]
os.execvp(command[0], command)
