"""The benchmark harness: cases, runtime adapters, model conversion, worker processes and result tables.

Importing this package disables the peers' telemetry, so import a peer only from a module inside it.
"""

import os
import sys

# Both send telemetry on import. OpenVINO uses a no-op stub if its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
