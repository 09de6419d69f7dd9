"""`gistline check`"""

from argparse import Namespace

from gistline.proxy.config_file import load_config


def run(options: Namespace) -> None:
    config = load_config(options.file)
    print(f"{options.file} is valid.")
    for route in config.routes:
        policies = "+".join(policy.type for policy in route.policy)
        print(f"  {route.name}: {', '.join(route.match)} -> {route.upstream} ({policies})")
