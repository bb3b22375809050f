"""What every part of a sandbox is built on."""

from dataclasses import dataclass

from portal.sandbox.directory import Directory
from portal.sandbox.ports import Ports
from portal.sandbox.programs import Programs
from portal.sandbox.supervisor import Supervisor


@dataclass(frozen=True)
class Ground:
    directory: Directory
    ports: Ports
    programs: Programs
    supervisor: Supervisor
    durable: bool
    #: How often Prometheus reads the nodes.
    scrape_seconds: int
