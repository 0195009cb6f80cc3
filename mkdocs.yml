site_name: jaxcal
site_description: Probability calibration and honest model selection as pure JAX functions
strict: true
exclude_docs: "*.py"
hooks: [docs/hooks.py]
watch: [jaxcal]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            show_bases: false
            inherited_members: # What the streams and the estimators get from private base classes.
              [update, merge, reduce, from_model_output, add_model_output, reset, compute, stream,
               predict, predict_proba]
            members_order: source
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            filters: ["!^_", "^__call__$"]

nav:
  - index.md
  - install.md
  - tutorial.md
  - Guides:
      - guides/stop-training.md
      - guides/refinement.md
      - guides/imbalanced.md
      - guides/base-rate.md
      - guides/language-model.md
      - guides/net-benefit.md
      - guides/validate.md
      - guides/compare.md
      - guides/serve.md
  - Manual:
      - inputs.md
      - decomposition.md
      - calibrators.md
      - choosing.md
      - extending.md
      - storage.md
      - metrics.md
      - uncertainty.md
      - decisions.md
      - selection.md
      - training.md
      - streaming.md
      - scikit-learn.md
      - report.md
      - plots.md
      - command-line.md
      - fit-and-apply.md
      - files.md
      - migrating.md
      - performance.md
      - reference.md
      - changelog.md
  - Contributors:
      - contributing.md
      - architecture.md
