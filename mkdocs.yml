site_name: GPU Portal
site_description: Self-service GPUs on Kubernetes

# Link to .html files, so that the built site also opens from a folder.
use_directory_urls: false

hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site loads nothing from another host. Web fonts and Mermaid diagrams would.
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.tabs
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra:
  generator: false
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2

nav:
  - Home: index.md
  - Getting started:
      - getting-started/index.md
      - getting-started/demo.md
      - getting-started/first-job.md
      - getting-started/first-training-run.md
      - getting-started/concepts.md
      - getting-started/slurm.md
  - Using GPUs:
      - using/index.md
      - using/workloads.md
      - using/uploads.md
      - using/jobs.md
      - using/arrays.md
      - using/many-workloads.md
      - using/pipelines.md
      - using/apps.md
      - using/endpoints.md
      - using/connect.md
      - using/logs.md
      - using/images.md
      - using/storage.md
      - using/files.md
      - using/secrets.md
      - using/quota.md
      - using/any-gpu.md
      - using/preemptible.md
      - using/bookings.md
      - using/stops.md
      - using/usage.md
      - using/statements.md
      - using/notifications.md
      - using/members.md
      - using/teaching.md
      - using/departments.md
      - using/manifests.md
      - using/cli.md
      - using/launch-files.md
      - using/python.md
      - using/api.md
  - Operating:
      - operating/index.md
      - Install:
          - operating/install.md
          - operating/compose.md
          - operating/proxy.md
      - Set up:
          - operating/clusters.md
          - operating/doctor.md
          - operating/products.md
          - operating/apps.md
          - operating/routes.md
          - operating/storage.md
          - operating/people.md
          - operating/notifications.md
          - operating/utilisation.md
          - operating/isolation.md
      - Day to day:
          - operating/admin.md
          - operating/cli.md
          - operating/grants.md
          - operating/departments.md
          - operating/idle.md
          - operating/lending.md
          - operating/bookings.md
          - operating/budgets.md
          - operating/onboarding.md
      - Maintain:
          - operating/monitoring.md
          - operating/backup.md
          - operating/upgrade.md
  - Reference:
      - reference/index.md
      - reference/states.md
      - reference/api.md
      - reference/api-objects.md
      - reference/websockets.md
      - reference/errors.md
      - reference/cli.md
      - reference/settings.md
      - reference/helm.md
      - reference/performance.md
      - reference/untested.md
      - reference/compatibility.md
      - reference/changelog.md
  - Contributing:
      - contributing/index.md
      - contributing/architecture.md
      - contributing/changes.md
      - contributing/testing.md
      - contributing/sandbox.md
      - contributing/chaos.md
      - contributing/benchmark.md
      - contributing/stops.md
      - contributing/manual.md
      - contributing/releasing.md
