"""Data, its constraints, and who may see what."""

from gpu.models.catalog.clusters import Cluster, ClusterStatus, Installation
from gpu.models.catalog.images import ReadyImage
from gpu.models.catalog.nodes import NodeStatus
from gpu.models.catalog.products import Product
from gpu.models.catalog.restores import Lineage, Marker, Restore
from gpu.models.notifications.audit import AuditEvent
from gpu.models.notifications.deliveries import Delivery
from gpu.models.notifications.notices import Mute, Notice, Notification
from gpu.models.notifications.webhooks import Webhook
from gpu.models.projects.groups import Exclusion, GroupRole
from gpu.models.projects.projects import Membership, NamespaceStatus, Project
from gpu.models.projects.sheet_uploads import Upload
from gpu.models.projects.tokens import ApiToken
from gpu.models.projects.users import Actor, Channel, User
from gpu.models.quota.allocations import Allocation
from gpu.models.quota.caps import MemberCap
from gpu.models.quota.departments import Department, ManagerRole
from gpu.models.quota.grants import Grant
from gpu.models.quota.requests import GrantRequest
from gpu.models.scheduling.bookings import Booking
from gpu.models.scheduling.forecasts import RecordedForecast
from gpu.models.scheduling.maintenance import MaintenanceWindow
from gpu.models.scheduling.stops import ScheduledStop
from gpu.models.serving.endpoints import Endpoint, EndpointKey
from gpu.models.storage.secrets import Secret
from gpu.models.storage.uploads import CodeUpload, UploadCopy
from gpu.models.storage.volumes import FilePod, Volume
from gpu.models.submissions import FormSubmission
from gpu.models.usage.budgets import Budget
from gpu.models.usage.ledger import Hold
from gpu.models.usage.ledger_sums import LedgerChange, SummedPeriod, UsageSum
from gpu.models.usage.metrics_sources import MetricsSource, MetricsStatus
from gpu.models.usage.prices import Price
from gpu.models.usage.reading_packs import ReadingPack
from gpu.models.usage.reading_sums import ClusterReadingSum, ProjectReadingSum
from gpu.models.usage.readings import Reading
from gpu.models.usage.statements import Statement, StatementLine
from gpu.models.workloads.apps import AppPass
from gpu.models.workloads.arrays import Array
from gpu.models.workloads.dependencies import Dependency
from gpu.models.workloads.launch_links import LaunchLink
from gpu.models.workloads.logs import LogSegment, WorkerLog
from gpu.models.workloads.runs import Run
from gpu.models.workloads.switches import Switch
from gpu.models.workloads.workloads import Workload, WorkloadEvent

__all__ = [
    "Actor",
    "Allocation",
    "ApiToken",
    "AppPass",
    "Array",
    "AuditEvent",
    "Booking",
    "Budget",
    "Channel",
    "Cluster",
    "ClusterReadingSum",
    "ClusterStatus",
    "CodeUpload",
    "Delivery",
    "Department",
    "Dependency",
    "Endpoint",
    "EndpointKey",
    "Exclusion",
    "FilePod",
    "FormSubmission",
    "Grant",
    "GrantRequest",
    "GroupRole",
    "Hold",
    "Installation",
    "LaunchLink",
    "LedgerChange",
    "Lineage",
    "LogSegment",
    "MaintenanceWindow",
    "ManagerRole",
    "Marker",
    "MemberCap",
    "Membership",
    "MetricsSource",
    "MetricsStatus",
    "Mute",
    "NamespaceStatus",
    "NodeStatus",
    "Notice",
    "Notification",
    "Price",
    "Product",
    "Project",
    "ProjectReadingSum",
    "Reading",
    "ReadingPack",
    "ReadyImage",
    "RecordedForecast",
    "Restore",
    "Run",
    "ScheduledStop",
    "Secret",
    "Statement",
    "StatementLine",
    "SummedPeriod",
    "Switch",
    "Upload",
    "UploadCopy",
    "UsageSum",
    "User",
    "Volume",
    "Webhook",
    "WorkerLog",
    "Workload",
    "WorkloadEvent",
]
