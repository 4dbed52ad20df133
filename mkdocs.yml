site_name: hazardry
theme: readthedocs
strict: true
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warnings: false }
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - A first fit: index.md
  - recipes.md
  - Models:
      - models.md
      - fitting.md
      - formulas.md
      - data.md
      - frailty.md
      - extensions.md
      - life-tables.md
      - states.md
      - bayesian.md
  - Answers:
      - predictions.md
      - extrapolation.md
      - choosing.md
      - checking.md
      - simulation.md
      - commands.md
  - Reference:
      - coming-from.md
      - mathematics.md
      - api.md
      - limits.md
      - validation.md
      - performance.md
      - architecture.md
