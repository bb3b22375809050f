"""`products` and `quota`."""

from argparse import ArgumentParser, Namespace

from portal.client import credentials
from portal.client.api import Api
from portal.client.lookup import project_slugs
from portal.client.options import add_json, add_project
from portal.client.terminal import print_list, say


def products(options: Namespace) -> None:
    catalog = list(Api(credentials.current()).each("products/"))
    print_list(
        catalog,
        ("slug", "gpu_model", "memory_mib", "compute_percent", "kinds", "available"),
        as_json=options.json,
        if_empty="No product is on offer yet. Ask an operator.",
    )
    for product in catalog:
        if not options.json and product["problem"]:
            say(f"{product['slug']}: {product['problem']}")


def quota_options(parser: ArgumentParser) -> None:
    add_project(parser)
    add_json(parser)


def quota(options: Namespace) -> None:
    api = Api(credentials.current())
    lines = [
        {"project": slug, **line}
        for slug in ([options.project] if options.project else project_slugs(api))
        for line in api.each(f"projects/{slug}/entitlements/")
    ]
    print_list(
        lines if options.json else [n for n in lines if n["limit"] or n["used"] or n["queued"]],
        ("project", "product", "limit", "used", "free", "queued"),
        as_json=options.json,
        if_empty="You have no quota yet. Ask an operator for a grant.",
    )
