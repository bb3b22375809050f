"""The admin shows times as the other pages do: short, and with their zone."""

DATETIME_FORMAT = "j M Y, H:i T"
DATE_FORMAT = "j M Y"
