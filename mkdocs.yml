site_name: Fleetgate
site_description: Safety-aware federated reinforcement learning for autonomous driving
site_dir: site
strict: true
# The site opens from the disk, and loads nothing from elsewhere.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [manual.css]
hooks: [scripts/reference.py]
markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Install: install.md
      - Configure a run: configuration.md
      - Work from Python: python.md
      - Sweep a setting: sweeps.md
      - Measure a driver: evaluating.md
      - Watch a run: dashboard.md
      - Take a model out: export.md
      - Mix unlike vehicles: unlike-fleets.md
      - Bring your own task: own-task.md
      - Bring your own method: own-parts.md
      - Use Flower: flower.md
      - Run a study: study.md
      - Test your own table: tables.md
      - Use a Ray cluster: ray.md
  - How to operate:
      - Run the services: operations.md
      - Secure them: security.md
      - Docker Compose: compose.md
      - Kubernetes: kubernetes.md
      - Alerts and metrics: monitoring.md
  - Explanations:
      - How a run works: fleet.md
      - Releases: releases.md
      - Bad clients: bad-clients.md
      - Privacy: privacy.md
      - Scenarios: scenarios.md
      - The twin: twin.md
      - The published method: method.md
      - The audit: audit.md
      - Statistics: statistics.md
      - Architecture: architecture.md
  - Evidence:
      - Does SGDA pay?: results.md
      - Measurements: measurements.md
  - Other tools:
      - Peers: peer.md
      - Coupling: coupling.md
      - Client drift: drift.md
  - Reference:
      - Glossary: glossary.md
      - Commands: commands.md
      - Config keys: keys.md
      - Plan keys and pilots: plan-keys.md
      - Python API: api.md
      - Records: records.md
      - Stored formats: formats.md
