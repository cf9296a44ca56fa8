site_name: marl-suite
strict: true
theme:
  name: readthedocs
use_directory_urls: false  # so that the site also opens from a folder
hooks:
  - docs/mkdocs_hook.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Start:
      - docs/getting-started.md
      - docs/tutorial.md
      - docs/glossary.md
  - Environments:
      - docs/environments.md
      - Each environment:
          - docs/environments/flappy.md
          - docs/environments/foraging.md
          - docs/environments/racing.md
          - docs/environments/settlers.md
          - docs/environments/particles.md
          - docs/environments/kitchen.md
          - docs/environments/battle.md
          - docs/environments/tennis.md
          - docs/environments/warehouse.md
      - docs/your-environment.md
      - docs/simulators.md
      - docs/watching.md
      - docs/playing-settlers.md
  - Algorithms:
      - docs/algorithms.md
      - docs/contests.md
      - docs/afterstates.md
      - docs/networks.md
      - docs/extending.md
  - Experiments:
      - docs/studies.md
      - docs/symptoms.md
      - docs/tuning.md
      - docs/experiments.md
      - results/README.md
      - docs/performance.md
  - Reference:
      - docs/reference.md
      - docs/settings.md
      - docs/run-folder.md
  - Development:
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
