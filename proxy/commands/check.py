"""`gistline check`"""

from argparse import Namespace

from gistline.proxy.config_file import load_config
from gistline.proxy.routes import policies_of


def run(options: Namespace) -> None:
    config = load_config(options.file)
    print(f"{options.file} is valid.")
    for route in config.routes:
        policies = "+".join(policy.type for policy in policies_of(route, config))
        print(f"  {route.name}: {', '.join(route.match)} -> {route.upstream} ({policies})")
