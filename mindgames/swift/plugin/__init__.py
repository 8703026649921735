"""What `--external_plugins` loads. It has a folder of its own because ms-swift puts that folder on `sys.path`."""

from mindgames.swift.hooks import install

install()
