site_name: weightport
site_dir: build/manual
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            show_overloads: false
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/backbone.md
      - guides/detector.md
      - guides/troubleshooting.md
      - guides/port.md
      - guides/large-images.md
  - Converting:
      - commands.md
      - formats.md
      - conversions.md
      - configs.md
      - mxnet-keras-onnx.md
      - untrusted-files.md
  - Networks:
      - bodies.md
      - timm.md
      - twins.md
      - detector.md
      - one-stage.md
      - rcnn-variants.md
      - mesh.md
      - census.md
      - census-timm.md
  - Any network:
      - diff.md
      - map.md
      - mapping-tables.md
      - table-forms.md
  - Checking:
      - verify.md
      - datasets.md
      - rules.md
  - Training and shipping:
      - finetuning.md
      - evaluating.md
      - onnx.md
      - large-images.md
      - bands.md
      - hardware.md
  - Python:
      - python.md
      - python-reference.md
  - Figures:
      - figures/bodies.md
      - figures/containers.md
      - figures/conversion.md
      - figures/datasets.md
      - figures/detector.md
      - figures/diff.md
      - figures/evaluation.md
      - figures/large-images.md
      - figures/map.md
      - figures/mesh.md
      - figures/one-stage.md
      - figures/onnx.md
      - figures/rcnn-variants.md
      - figures/training.md
      - figures/verify.md
  - Developing:
      - architecture.md
      - adding-families.md
