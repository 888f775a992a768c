"""Run in MMDetection's environment: CONFIG... Prints each as a run would dump it, in a JSON list."""

import json
import sys

from mmengine.config import Config

# Formatting with yapf would take most of the time.
print(json.dumps([Config.fromfile(path, format_python_code=False).pretty_text for path in sys.argv[1:]]))
