"""Where settings come from: the environment, then `.env`, then a demo that is running."""

import json
import os
import sys
from pathlib import Path

import environ

REQUIRED = ("DATABASE_URL", "REDIS_URL", "SECRET_KEY", "ENCRYPTION_KEYS")


def demo_dir() -> Path:
    return Path(os.environ.get("DEMO_DIR", ".demo"))


def load() -> environ.Env:
    dotenv = Path(os.environ.get("ENV_FILE", ".env"))
    if dotenv.is_file():
        environ.Env.read_env(dotenv, encoding="utf-8-sig")
    demo = demo_dir() / "environment.json"
    if "DATABASE_URL" not in os.environ and demo.is_file():
        os.environ.update(json.loads(demo.read_text()))
    return environ.Env()


def require() -> None:
    load()
    if missing := [name for name in REQUIRED if not os.environ.get(name)]:
        sys.exit(
            f"Missing settings: {', '.join(missing)}. Set them in the environment or in .env "
            "(`gpu-portal keys` makes the secrets), or start `make demo` and run this again."
        )
