from django import template

register = template.Library()


@register.filter
def in_hours(seconds: float, places: int = 1) -> str:
    return f"{seconds / 3600:,.{places}f}"


@register.filter
def percent(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.0f}%"


@register.filter
def gib(mib: float | None) -> str:
    return "unknown" if mib is None else f"{mib / 1024:,.1f} GiB"
